import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { KIB } from '../../../src/model/limits.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { named } from '../../support/ledger.ts';
import { replyTo, requestOf } from '../../support/proxy.ts';
import { group, stage, topic } from '../../support/stage.ts';

const namesOf = ({ messages }) => messages.map(({ body }) => body.toString());

async function oneQueue(brokerOptions = {}) {
  const staged = await stage({ queues: 1 }, brokerOptions);
  const consumer = staged.puller();
  const [queue] = await consumer.queues(topic);
  return { ...staged, consumer, queue };
}

test('a queue is read in steps, and a commit is there for the next consumer', async () => {
  const { consumer, queue, send, puller } = await oneQueue();
  await send(named('A', 1, 5));
  expect(await consumer.committed(queue)).toBeUndefined();
  const first = await consumer.pull(queue, 0, { maxMessages: 3 });
  expect([namesOf(first), first.nextOffset]).toEqual([named('A', 1, 3), 3]);
  await consumer.commit(queue, first.nextOffset);

  const next = puller();
  expect(namesOf(await next.pull(queue, await next.committed(queue)))).toEqual(['A4', 'A5']);
  expect(await next.pull(queue, 5)).toEqual({ messages: [], nextOffset: 5 });
});

test('a pull waits for a message, until its time is up or its signal aborts', async () => {
  const { consumer, queue, proxy, send } = await oneQueue();
  const held = proxy.next(requestOf(RequestCode.pull));
  const waiting = consumer.pull(queue, 0, { waitMs: 600_000 });
  await held;
  await send(['A1']);
  expect(namesOf(await waiting)).toEqual(['A1']);

  expect(await consumer.pull(queue, 1, { waitMs: 50 })).toEqual({ messages: [], nextOffset: 1 });
  await expect(
    consumer.pull(queue, 1, { waitMs: 600_000, signal: AbortSignal.timeout(20) }),
  ).rejects.toMatchObject({ code: 'ABORTED' });
});

test('a pull goes on past any number of messages that its tags leave out', async () => {
  const { consumer, queue, send } = await oneQueue();
  await Promise.all([send(named('A', 1, 20_000), { tag: 'viewed' }), send(['A20001'], { tag: 'paid' })]);
  const pulled = await consumer.pull(queue, 0, { tags: 'paid' });
  expect([namesOf(pulled), pulled.nextOffset]).toEqual([['A20001'], 20_001]);
});

test('an offset past the end has moved', async () => {
  const { consumer, queue, send } = await oneQueue();
  await send(['A1']);
  expect(await consumer.pull(queue, 7)).toEqual({ messages: [], nextOffset: 1, moved: true });
});

test('an offset that retention has deleted has moved to the oldest message', async () => {
  const { admin, consumer, queue, send } = await oneQueue({ retentionBytes: 64 * KIB });
  const properties = { padding: 'x'.repeat(4 * KIB) };
  for (const name of named('A', 1, 40)) await send([name], { properties });
  await expect.poll(async () => (await admin.describeTopic(topic)).queues[0].minOffset).toBeGreaterThan(0);
  const { messages, moved } = await consumer.pull(queue, 0);
  expect([moved, messages[0].offset > 0]).toEqual([true, true]);
});

test('a commit from before a reset is refused, until the consumer has seen the reset', async () => {
  const { admin, consumer, queue, send } = await oneQueue();
  await send(named('A', 1, 100));
  await consumer.pull(queue, 0, { maxMessages: 80 });
  await admin.resetGroup({ group, topic, to: 'first' });
  await consumer.pull(queue, 80);
  await expect(consumer.commit(queue, 100)).rejects.toMatchObject({ code: 'GROUP_RESET' });
  expect(await consumer.committed(queue)).toBe(0);
  await consumer.commit(queue, 10);

  await admin.resetGroup({ group, topic, to: 'first' });
  await consumer.pull(queue, 0);
  await consumer.commit(queue, 32);
  expect(await consumer.committed(queue)).toBe(32);
});

test('calls outlast lost answers and a restart, and a retried commit does not undo a later one', async () => {
  const { consumer, queue, proxy, send, restartBroker } = await oneQueue();
  await send(named('A', 1, 3));
  void proxy.next(replyTo(RequestCode.pull), 'cut');
  expect(namesOf(await consumer.pull(queue, 0))).toEqual(named('A', 1, 3));

  const cut = proxy.next(requestOf(RequestCode.commitOffset), 'cut');
  const retried = consumer.commit(queue, 1);
  await cut;
  await sleep(2);
  await Promise.all([retried, consumer.commit(queue, 2)]);
  const [, committed] = await Promise.all([restartBroker(), consumer.committed(queue)]);
  expect(committed).toBe(2);
});

test('a call gives up after its timeout', async () => {
  const { queue, puller, stopBroker } = await oneQueue();
  await stopBroker();
  await expect(puller({ timeoutMs: 200 }).pull(queue, 0)).rejects.toMatchObject({ retryable: true });
});

test('close lets a commit finish, and ends a waiting pull', async () => {
  const { consumer, queue, send, puller } = await oneQueue();
  await send(['A1']);
  const waiting = consumer.pull(queue, 1, { waitMs: 600_000 }).catch((error) => error);
  await Promise.all([consumer.commit(queue, 1), consumer.close()]);
  expect(await waiting).toMatchObject({ code: 'CLOSED' });
  expect(await puller().committed(queue)).toBe(1);
  await expect(consumer.committed(queue)).rejects.toMatchObject({ code: 'CLOSED' });
});

test('bad arguments are refused by name', async () => {
  const { consumer, queue } = await oneQueue();
  await expect(consumer.queues('nothing')).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  await expect(consumer.pull(0, 0)).rejects.toThrow('queue must be');
  await expect(consumer.pull(queue, undefined)).rejects.toThrow('offset must be');
  await expect(consumer.pull(queue, 0, { maxMessages: 0 })).rejects.toThrow('maxMessages must be');
  await expect(consumer.commit(queue, -1)).rejects.toThrow('nextOffset must be');
});
