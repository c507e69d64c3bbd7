// A message that a gRPC producer sends with no message group is a lane of its own.
import { expect, test } from 'vitest';
import { idempotent, MemoryIdempotenceStore } from '../../../src/index.ts';
import { timeOf } from '../../../src/protocol/grpc/values.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { COMMIT, grpcProducer, HALF } from '../../support/grpc-producer.ts';

const subscription = { group: 'billing', topic: 'orders' };
const { group, topic } = subscription;
const parking = { ...subscription, retry: { maxAttempts: 1 } };
const deadLettering = { ...subscription, retry: { maxAttempts: 1, onExhausted: 'dead-letter' } } as const;

/** One queue, and a handler that fails on each body in `failing`. */
async function stage(topicOptions: object = { queues: 1 }, brokerOptions = {}) {
  const broker = await testBroker(brokerOptions);
  const clients = clientsOf(broker.address);
  await clients.admin.createTopic(topic, topicOptions);
  const failing = new Set(['bad']);
  const handler = ({ body }) => {
    if (failing.has(body.toString())) throw new Error('No such account');
  };
  const parked = async () =>
    (await clients.admin.listKeys(subscription)).filter(({ state }) => state === 'parked');
  return { broker, ...clients, grpc: grpcProducer(broker.address), failing, handler, parked };
}

test('one that fails holds up no other, while a keyless remoting message holds up its queue’s', async () => {
  const { broker, admin, grpc, producer, consume, handler, parked } = await stage(
    { queues: 1 },
    { segmentBytes: 16_384 },
  );
  await grpc.send('bad');
  await producer.send({ topic, body: 'bad' });
  await producer.send({ topic, body: 'behind' });
  await grpc.send('1');
  // The index of those is now read from its file.
  for (let n = 0; n < 3; n++) await producer.send({ topic: 'other', body: 'x'.repeat(20_000) });
  await broker.restart();
  await admin.resizeTopic(topic, 3);
  await grpcProducer(broker.address).send('2');

  const { bodies } = await consume(parking, handler);
  await expect.poll(() => bodies.toSorted()).toEqual(['1', '2']);
  await expect.poll(parked).toHaveLength(2);
  expect(
    (await parked()).map(({ queue, unordered, waiting }) => [queue?.queueId, !!unordered, waiting]),
  ).toEqual([
    [undefined, true, 0],
    [0, false, 1],
  ]);
});

test('their handlers run side by side, and they make no topic one of mixed keys', async () => {
  const { admin, grpc, consume } = await stage();
  await grpc.sendAll(
    ...['1', '2', '3'].map((body) => grpc.message(body)),
    grpc.message('4', { messageGroup: 'a' }),
  );
  let running = 0;
  const { bodies } = await consume(subscription, async () => {
    running++;
    await expect.poll(() => running).toBe(4);
  });
  await expect.poll(() => bodies).toHaveLength(4);
  expect(running).toBe(4);
  expect((await admin.describeTopic(topic)).mixedKeys).toBe(false);
});

test('a global topic is one lane all the same', async () => {
  const { admin, grpc, consume, handler, parked } = await stage({ global: true });
  for (const body of ['1', 'bad', '2']) await grpc.send(body);
  const { bodies } = await consume(parking, handler);
  await expect.poll(parked).toMatchObject([{ waiting: 1 }]);
  expect(bodies).toEqual(['1']);
  await expect(admin.retryKey({ ...subscription, unordered: 0n })).rejects.toThrow(
    /global topic is one lane/,
  );
});

test.each(['key', 'queue'] as const)(
  'by %s, an operator explains, skips and retries one',
  async (ordering) => {
    const { broker, admin, grpc, consume, handler, failing, parked, progress } = await stage();
    const positionOf = async ({ messageId }) =>
      (await admin.findMessages({ topic, id: messageId }))[0]!.position;
    const [first, second] = [
      await positionOf(await grpc.send('bad')),
      await positionOf(await grpc.send('bad')),
    ];
    const { bodies } = await consume({ ...parking, ordering }, handler);
    const stateOf = async (unordered) => (await admin.explainKey({ ...subscription, unordered })).state;
    await expect.poll(() => stateOf(first)).toBe('parked');
    await expect.poll(() => stateOf(second)).toBe(ordering === 'key' ? 'parked' : 'blocked');
    await broker.restart();
    if (ordering === 'key')
      expect((await parked())[0]!.unordered).toEqual({ brokerName: 'broker-a', position: first });
    expect(await stateOf(first + 1n)).toBe('idle');

    const lane = { ...subscription, unordered: { brokerName: 'broker-a', position: first } };
    expect(await admin.skipKey({ ...lane, position: second })).toEqual({ skipped: false });
    expect(await admin.skipKey({ ...lane, position: first })).toEqual({ skipped: true });
    await expect.poll(() => stateOf(second), { timeout: 20_000 }).toBe('parked');
    failing.clear();
    expect(await admin.retryKey({ ...subscription, unordered: second })).toEqual({ retried: true });
    await expect.poll(() => progress(group)).toMatchObject({ lag: 0, skipped: 1, lanes: { unfinished: 0 } });
    expect(bodies).toEqual(['bad']);
    await expect(admin.explainKey({ ...lane, key: 'a' })).rejects.toThrow(/name no key/);
  },
);

test('delayed, committed and redriven copies are lanes of their own too', async () => {
  const { admin, grpc, consume, handler, parked } = await stage();
  await grpc.send('bad');
  const first = await consume(deadLettering, handler);
  await expect.poll(async () => (await admin.describeGroup(group)).deadLetters).toBe(1);
  await first.close();

  await admin.redriveDeadLetters({ group });
  await grpc.send('bad', { deliveryTimestamp: timeOf(Date.now() + 200) });
  await grpc.end(await grpc.send('bad', HALF), COMMIT);
  await consume(parking, handler);
  await expect.poll(async () => (await parked()).filter(({ unordered }) => unordered)).toHaveLength(3);
});

test('idempotent applies one that is handled after a later one, and none twice', async () => {
  const { admin, grpc, consume, handler, failing, parked, progress } = await stage();
  const applied: string[] = [];
  const store = new MemoryIdempotenceStore();
  const once = idempotent((message) => (handler(message), applied.push(message.body.toString())), store);
  const finished = () => expect.poll(async () => (await progress(group)).lag).toBe(0);

  for (const body of ['bad', 'later']) await grpc.send(body);
  const first = await consume(parking, once);
  await expect.poll(parked).toHaveLength(1);
  await expect.poll(() => applied).toEqual(['later']);
  failing.delete('bad');
  await admin.retryKey({ ...subscription, unordered: (await parked())[0]!.unordered });
  await finished();
  await first.close();

  failing.add('dead');
  await grpc.send('dead');
  const second = await consume(deadLettering, once);
  await expect.poll(async () => (await admin.describeGroup(group)).deadLetters).toBe(1);
  failing.clear();
  await admin.redriveDeadLetters({ group });
  await expect.poll(() => applied).toEqual(['later', 'bad', 'dead']);
  await second.close();

  for (const ordering of ['key', 'queue'] as const) {
    await admin.resetGroup({ ...subscription, to: 'first' });
    const replay = await consume({ ...parking, ordering }, once);
    await expect.poll(() => replay.bodies).toHaveLength(4);
    await replay.close();
  }
  expect(applied).toEqual(['later', 'bad', 'dead']);
});

test('in a memory store they push out no key', async () => {
  const { admin, grpc, consume } = await stage();
  await grpc.send('keyed', { messageGroup: 'a' });
  for (const body of ['1', '2', '3']) await grpc.send(body);
  const applied: string[] = [];
  const once = idempotent(({ key }) => key && applied.push(key), new MemoryIdempotenceStore({ maxLanes: 1 }));
  const { bodies } = await consume({ ...subscription, concurrency: 1 }, once);
  await expect.poll(() => bodies).toHaveLength(4);
  await admin.resetGroup({ ...subscription, to: 'first' });
  await expect.poll(() => bodies).toHaveLength(8);
  expect(applied).toEqual(['a']);
});
