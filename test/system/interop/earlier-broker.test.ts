import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { RetryLater } from '../../../src/index.ts';
import { clientsOf } from '../../support/clients.ts';
import { builtRelease, EARLIER_RELEASE } from './support/release.ts';

async function earlierBroker() {
  const { startBroker } = await import(
    pathToFileURL(join(await builtRelease(EARLIER_RELEASE), 'broker.js')).href
  );
  return startBroker({ port: 0 });
}

test('a filter is refused by a broker that would ignore it, before the group is touched', async () => {
  await using broker = await earlierBroker();
  const { admin, producer, consume, puller } = clientsOf(broker.address);
  const [topic, filter] = ['orders', 'total > 100'];
  await producer.send({ topic, body: 'small', properties: { total: '1' } });
  const refusal = { code: 'UNSUPPORTED', message: expect.stringContaining('SQL92') };
  for (const ordering of ['key', 'queue'] as const)
    await expect(consume({ group: 'billing', topic, ordering, filter })).rejects.toMatchObject(refusal);
  const [queue] = await puller('billing').queues(topic);
  await expect(puller('billing').pull(queue, 0, { filter })).rejects.toMatchObject(refusal);
  expect(await admin.listGroups()).toEqual([]);
});

test('no reset, dry or real, reaches a broker that would drop what is unfinished', async () => {
  await using broker = await earlierBroker();
  const { admin, producer, consume, progress } = clientsOf(broker.address);
  const [topic, group] = ['orders', 'billing'];
  await (await consume({ group, topic })).close();
  await producer.send({ topic, body: 'unpaid' });

  for (const options of [{ to: 'last', dryRun: true }, { to: new Date(Date.now() + 60_000) }] as const) {
    await expect(admin.resetGroup({ group, topic, ...options })).rejects.toMatchObject({
      code: 'UNSUPPORTED',
      message: expect.stringContaining('Nothing was reset'),
    });
  }
  expect(await progress(group)).toMatchObject({ lag: 1 });
});

test('a dedupId and a cancellation are refused by name, where a broker knows neither', async () => {
  await using broker = await earlierBroker();
  const { producer } = clientsOf(broker.address);
  const ref = { topic: 'orders', key: 'order-17', dedupId: 'unpaid' };
  const refusal = { code: 'UNSUPPORTED', message: expect.stringContaining('an earlier release') };
  await expect(producer.send({ ...ref, body: 'unpaid' })).rejects.toMatchObject(refusal);
  await expect(producer.cancelDelayed(ref)).rejects.toMatchObject(refusal);
  expect(await producer.send({ topic: 'orders', body: 'plain' })).toMatchObject({ duplicate: false });
});

test.for(['key', 'queue'] as const)('by %s, RetryLater is a failure that names itself', async (ordering) => {
  await using broker = await earlierBroker();
  const { admin, producer, consume } = clientsOf(broker.address);
  const lane = { group: 'billing', topic: 'orders', key: 'order-17' };
  const { group, topic, key } = lane;
  for (const body of ['created', 'paid']) await producer.send({ topic, key, body });
  const [attempts, codes] = [[], []];
  const options = {
    group,
    topic,
    ordering,
    retry: { maxAttempts: 2 },
    onError: ({ code }) => codes.push(code),
  };
  const { bodies, close } = await consume(options, ({ attempt }) => {
    if (attempts.push(attempt) <= 2) throw new RetryLater({ delayMs: 60_000 });
  });
  await expect
    .poll(() => admin.explainKey(lane))
    .toMatchObject({ state: 'parked', lastError: expect.stringContaining('RetryLater') });
  expect([attempts, codes]).toEqual([
    [1, 2],
    ['UNSUPPORTED', 'UNSUPPORTED'],
  ]);
  await admin.retryKey(lane);
  await expect.poll(() => bodies).toEqual(['created', 'paid']);
  await close();
  await producer.close();
});
