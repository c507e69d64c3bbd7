import { expect, onTestFinished, test } from 'vitest';
import { SHARD_LIMITS } from '../../../src/core/limits.ts';
import { LIMITS } from '../../../src/model/limits.ts';
import { DEAD_LETTERING, declinePayments, stage } from '../../server/http/stage.ts';
import { gate } from '../../support/ledger.ts';

const autoSplit = { maxQueues: 64, lag: 1, forMs: 0 };

test('a dead-letter topic cannot be told to split', async () => {
  const { admin, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  await consume('billing', declinePayments, DEAD_LETTERING);
  await reaches('billing', { deadLettered: 1 });
  await expect(admin.configureTopic('%DLQ%billing', { autoSplit })).rejects.toMatchObject({
    code: 'INVALID_ARGUMENT',
  });
});

test('a topic that cannot be split does not keep a later one from it', async () => {
  const { admin, producer, consume } = await stage({ logLevel: 'silent' });
  await admin.createTopic('first', { queues: 4, autoSplit });
  await admin.createTopic('second', { queues: 1, autoSplit });
  // Leaves the shard room for one more queue, where the first topic needs four.
  for (let room = SHARD_LIMITS.queues - 6; room > 0; room -= LIMITS.queuesPerTopic) {
    await admin.createTopic(`filler-${room}`, { queues: Math.min(room, LIMITS.queuesPerTopic) });
  }
  const { opened, open } = gate();
  for (const topic of ['first', 'second']) {
    await producer.send({ topic, body: 'x' });
    await consume(topic, () => opened, { topic, ordering: 'queue' });
  }
  onTestFinished(open);
  const queuesOf = async (topic: string) => (await admin.describeTopic(topic)).queues.length;
  await expect.poll(() => queuesOf('second')).toBe(2);
  expect(await queuesOf('first')).toBe(4);
});
