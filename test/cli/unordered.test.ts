import { expect, test } from 'vitest';
import { clientsOf } from '../support/clients.ts';
import { grpcProducer } from '../support/grpc-producer.ts';
import { testSetup } from './run.ts';

test('key list names an unordered message as key skip takes it, and topic describe counts its repeat', async () => {
  const { nameServer, ordermq } = await testSetup();
  const { consume, progress } = clientsOf(nameServer);
  const grpc = grpcProducer(nameServer);
  const message = grpc.message('bad');
  await grpc.sendAll(message, message);
  await consume({ group: 'billing', topic: 'orders', retry: { maxAttempts: 1 } }, () => Promise.reject('No'));
  await expect.poll(async () => (await progress('billing')).lanes.parked).toBe(1);

  const [list, described] = await Promise.all([
    ordermq('key', 'list', 'orders', '--group', 'billing'),
    ordermq('topic', 'describe', 'orders'),
  ]);
  expect(described.stdout).toMatch(/Repeated sends\W+1$/m);
  const [, position, shard] = /^UNORDERED .*\n(\d+) on "(.+?)" +parked/m.exec(list.stdout)!;
  await ordermq('key', 'skip', 'orders', '--group', 'billing', '--unordered', position, '--shard', shard);
  expect(await progress('billing')).toMatchObject({ lag: 0, skipped: 1 });
});
