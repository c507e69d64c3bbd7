import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { getStuck, stockOrderlyConsumer, stockSender } from '../../support/stock-frames.ts';

const place = { group: 'billing', topic: 'orders' };

async function setUp({ queues = 1, ...options } = {}) {
  const broker = await testBroker({ stuckAfterMs: 1, ...options });
  const { admin, consume } = clientsOf(broker.address);
  await admin.createTopic('orders', { queues });
  const stuckOf = async (group = 'billing') =>
    (await admin.describeGroup(group)).topics[0].queues.flatMap(({ stuck }) => stuck ?? []);
  const becomesStuck = async (group = 'billing') => {
    await expect.poll(() => stuckOf(group)).not.toEqual([]);
    return (await stuckOf(group))[0];
  };
  return {
    broker,
    address: broker.address,
    admin,
    consume,
    send: stockSender(broker.address),
    stuckOf,
    becomesStuck,
    /** Another group gets stuck, which shows that the broker has had the time to see the same of any. */
    async letTimePass() {
      await getStuck(broker.address, { group: 'witness', topic: 'other' });
      await becomesStuck('witness');
    },
  };
}

test('the stuck message is named, for its key, for its queue and for a key behind it', async () => {
  const { address, admin, becomesStuck } = await setUp();
  await getStuck(address);
  const stuck = { id: 'ID-2', key: 'order-2', offset: 1, mayBeLonger: false };
  expect(await becomesStuck()).toMatchObject(stuck);

  const lane = { state: 'stuck', key: 'order-2', queue: { queueId: 0 }, holder: 'java-1', stuck };
  expect(await admin.listKeys(place)).toMatchObject([{ ...lane, waiting: 1 }]);
  expect(await admin.explainKey({ ...place, key: 'order-2' })).toMatchObject(lane);
  expect(await admin.explainKey({ ...place, queue: 0 })).toMatchObject(lane);
  const behind = await admin.explainKey({ ...place, key: 'order-3' });
  expect(behind).toMatchObject({ state: 'blocked', head: { id: 'ID-3' }, stuck });
  expect(behind.reason).toMatch(/queue 0.*"ID-2" \(offset 1, key "order-2"\) for \d+ s/);
  expect(await admin.explainKey({ ...place, key: 'order-1' })).not.toHaveProperty('stuck');
});

test('the time runs from when the message became the head, and a repeated commit or lock leaves it', async () => {
  const { address, becomesStuck, stuckOf } = await setUp();
  const consumer = await getStuck(address);
  await expect.poll(async () => (await stuckOf())[0]?.forMs).toBeGreaterThan(600);
  await Promise.all([consumer.commit(1), consumer.lock()]);
  expect((await stuckOf())[0].forMs).toBeGreaterThan(600);

  const movedAtMs = performance.now();
  await consumer.commit(2);
  const { id, forMs } = await becomesStuck();
  expect(id).toBe('ID-3');
  expect(forMs).toBeLessThanOrEqual(Math.ceil(performance.now() - movedAtMs));
  await consumer.commit(3);
  expect(await stuckOf()).toEqual([]);
});

test('a consumer that moves within stuckAfterMs is not stuck, however old its backlog', async () => {
  const { address, send, stuckOf, becomesStuck } = await setUp({ stuckAfterMs: 1500 });
  await Promise.all(Array.from({ length: 300 }, () => send({})));
  const [slow, still] = await Promise.all(
    ['billing', 'still'].map((group) => stockOrderlyConsumer(address, { group })),
  );
  await slow.take();
  await still.take();
  for (let offset = 1; (await stuckOf('still')).length === 0; offset++) {
    expect(await stuckOf()).toEqual([]);
    await slow.pull(offset);
    await slow.commit(offset);
    await sleep(100);
  }
  expect((await becomesStuck('still')).forMs).toBeGreaterThanOrEqual(1500);
});

test('no queue is stuck that is idle, not pulled, not locked, or left by its holder', async () => {
  const { address, send, stuckOf, letTimePass } = await setUp();
  await send({});
  const groups = ['idle', 'unpulled', 'unlocked', 'gone'];
  const [idle, unpulled, unlocked, gone] = await Promise.all(
    groups.map((group) => stockOrderlyConsumer(address, { group })),
  );
  await idle.commit(await idle.take());
  await unpulled.lock();
  await unlocked.pull(0);
  await gone.take();
  gone.disconnect();

  await letTimePass();
  for (const group of groups) expect(await stuckOf(group), group).toEqual([]);
});

test('what the filter leaves out is not stuck, and adds no time to the message behind it', async () => {
  const { address, send, stuckOf, becomesStuck, letTimePass } = await setUp();
  await send({ TAGS: 'created' });
  const consumer = await stockOrderlyConsumer(address, { tags: 'paid' });
  expect(await consumer.take()).toBe(1);
  await letTimePass();
  expect(await stuckOf()).toEqual([]);

  const sentAtMs = Date.now();
  await send({ TAGS: 'paid', UNIQ_KEY: 'PAID' });
  expect(await stuckOf()).toEqual([]);
  await consumer.pull(1);
  const stuck = await becomesStuck();
  expect(stuck).toEqual({ id: 'PAID', offset: 1, forMs: expect.any(Number), mayBeLonger: false });
  expect(stuck.forMs).toBeLessThanOrEqual(Date.now() - sentAtMs);
});

test('a queue that waits at a gate is not stuck, also after a restart, and the one that it waits for is', async () => {
  const { broker, address, admin, send, becomesStuck, stuckOf } = await setUp({ resizeSettleMs: 1 });
  const consumer = await getStuck(address);
  await admin.resizeTopic('orders', 2);
  await expect.poll(async () => (await admin.describeTopic('orders')).resize.phase).toBe('gate');
  await send({ UNIQ_KEY: 'GATED' }, { queueId: 1 });
  expect(await consumer.take(1)).toBe(0);

  await broker.restart();
  const returned = await stockOrderlyConsumer(address);
  await becomesStuck();
  expect(await stuckOf()).toMatchObject([{ id: 'ID-2' }]);

  const openedAtMs = performance.now();
  await returned.commit(3);
  await returned.pull(0, 1);
  const stuck = await becomesStuck();
  expect(stuck).toMatchObject({ id: 'GATED', mayBeLonger: false });
  expect(stuck.forMs).toBeLessThanOrEqual(Math.ceil(performance.now() - openedAtMs));
});

test('after a restart the time is a lower bound, until the queue moves', async () => {
  const { broker, address, admin, becomesStuck } = await setUp();
  await getStuck(address);
  await becomesStuck();
  const restartedAtMs = performance.now();
  await broker.restart();
  // With a full cache, a stock consumer does not pull again.
  const consumer = await stockOrderlyConsumer(address);

  const stuck = await becomesStuck();
  expect(stuck).toMatchObject({ id: 'ID-2', mayBeLonger: true });
  expect(stuck.forMs).toBeLessThanOrEqual(performance.now() - restartedAtMs);
  expect((await admin.explainKey({ ...place, queue: 0 })).reason).toContain('at least');
  await consumer.commit(2);
  expect(await becomesStuck()).toMatchObject({ id: 'ID-3', mayBeLonger: false });
});

test('a write-only topic is named as the cause, and its consumer is not blamed', async () => {
  const { broker, address, admin, stuckOf, letTimePass } = await setUp();
  await getStuck(address);
  await admin.configureTopic('orders', { permission: 'write-only' });
  await broker.restart();
  await stockOrderlyConsumer(address);
  await letTimePass();

  expect(await stuckOf()).toEqual([]);
  expect(await admin.explainKey({ ...place, queue: 0 })).toMatchObject({
    state: 'blocked',
    reason: expect.stringContaining('write-only'),
  });
});

test('an idle key points to the messages without a key, if there are any', async () => {
  const { address, admin, send } = await setUp();
  await getStuck(address);
  const reasonFor = async (key) => (await admin.explainKey({ ...place, key })).reason;
  expect(await reasonFor('B')).not.toContain('keyProperty');
  await send({ KEYS: 'B' });
  expect(await reasonFor('B')).toContain('keyProperty');
});

test('a skip ends it, and the next message is not blamed before the consumer has gone there', async () => {
  const { address, admin, becomesStuck, stuckOf, letTimePass } = await setUp();
  const consumer = await getStuck(address);
  await becomesStuck();
  const lane = { ...place, key: 'order-2' };
  const { head } = await admin.explainKey(lane);
  expect(await admin.skipKey({ ...lane, position: head.position })).toEqual({ skipped: true });
  await letTimePass();
  expect(await stuckOf()).toEqual([]);
  await consumer.take();
  expect(await becomesStuck()).toMatchObject({ id: 'ID-3' });
});

test('a new holder starts the time again', async () => {
  const { address, becomesStuck, stuckOf } = await setUp();
  const first = await getStuck(address);
  await expect.poll(async () => (await stuckOf())[0]?.forMs).toBeGreaterThan(100);
  const movedAtMs = performance.now();
  await first.unlock();
  await (await stockOrderlyConsumer(address, { id: 'java-2' })).take();
  expect((await becomesStuck()).forMs).toBeLessThanOrEqual(Math.ceil(performance.now() - movedAtMs));
});

test('stuck queues are listed before older ones, and a description names twenty', async () => {
  const { address, admin, send, stuckOf } = await setUp({ queues: 23 });
  const consumer = await stockOrderlyConsumer(address);
  for (let queueId = 0; queueId < 23; queueId++) {
    await send({}, { queueId });
    if (queueId > 0) await consumer.take(queueId);
  }
  await expect.poll(stuckOf).toHaveLength(22);
  expect((await stuckOf()).filter(({ id }) => id)).toHaveLength(20);
  expect(await admin.listKeys({ ...place, limit: 1 })).toMatchObject([
    { state: 'stuck', queue: { queueId: 1 } },
  ]);
});
