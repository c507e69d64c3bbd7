import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { clientsOf as clientsAt } from '../../support/clients.ts';
import { named } from '../../support/ledger.ts';
import { sendPadded } from '../../support/log-files.ts';
import { segmentsIn } from './support/logs.ts';
import { clientsOf, expectSameLogs, storedIn, testCluster } from './support/rig.ts';

const DAY_MS = 86_400_000;

test('replicas and NATS free the clicks between the payments, and a new broker gets every payment', async () => {
  const cluster = await testCluster({ segmentBytes: 32_768 });
  const [leader, standby] = [await cluster.broker(), await cluster.broker()];
  const { admin, producer } = clientsOf(leader, standby);
  await admin.createTopic('payments', { queues: 1, retentionMs: 90 * DAY_MS });
  await admin.createTopic('views', { queues: 1 });
  await admin.createTopic('clicks', { queues: 1 });
  const payments = named('P', 1, 20);
  for (const payment of payments) {
    await sendPadded(producer, [payment], 'payments');
    await sendPadded(producer, named('V', 1, 4), 'views');
    await sendPadded(producer, named('C', 1, 16), 'clicks');
  }
  const placesAt = async (address: string) =>
    (await storedIn(address, 'payments')).map(({ position, offset }) => [position, offset]);
  const before = await placesAt(leader.address);
  expect(before).toHaveLength(payments.length);

  const bytesIn = async (name: string) => (await cluster.streams.info(name)).state.bytes;
  const natsBytes = async () =>
    (await bytesIn('ordermq-log-broker-a')) + (await bytesIn('ordermq-base-broker-a'));
  expect(await natsBytes()).toBeGreaterThan(430_000);
  await admin.configureTopic('clicks', { retentionMs: 1 });
  await expect.poll(natsBytes).toBeLessThan(220_000);
  await admin.configureTopic('views', { retentionMs: 1 });
  await expect.poll(natsBytes).toBeLessThan(120_000);

  const empty = await cluster.broker();
  await expectSameLogs([leader, standby, empty]);
  expect((await segmentsIn(standby.dataDir))[0]).toMatchObject({ start: 0, generation: 2 });
  for (const broker of [standby, leader]) await broker.close();
  expect(await clientsOf(empty).admin.describeTopic('payments')).toMatchObject({ retentionMs: 90 * DAY_MS });
  expect(await placesAt(empty.address)).toEqual(before);
});

test('a group leaves a topic on every shard, and a failover does not expire it early', async () => {
  const cluster = await testCluster({ stuckAfterMs: 1 });
  const [leader, standby] = [await cluster.broker(), await cluster.broker()];
  const other = await cluster.broker({ shard: 'broker-b' });
  const { admin, producer } = clientsOf(leader, standby, other);
  await expect.poll(async () => (await admin.listShards()).length).toBe(2);
  await admin.createTopic('orders', { queues: 4 });
  await Promise.all(named('K', 1, 40).map((key) => producer.send({ topic: 'orders', key, body: key })));
  for (const group of ['asked', 'told']) await admin.resetGroup({ group, topic: 'orders', to: 'first' });
  expect(await admin.unsubscribe({ group: 'asked', topic: 'orders' })).toEqual({ skipped: 40 });

  await admin.resetGroup({ group: 'told', topic: 'orders', to: 'first' });
  await admin.configureGroup('told', { expireAfterMs: 6000 });
  await leader.close();
  await sleep(1000);
  await expect
    .poll(() => admin.describeGroup('told'))
    .toMatchObject({
      expireAfterMs: 6000,
      topics: [{ lag: 40, abandoned: { forMs: expect.any(Number) } }],
    });
  await expect.poll(() => admin.listGroups(), { timeout: 30_000 }).toEqual([]);
});

test('a shard on which a group consumes nothing keeps its expiry, as long as the group lasts elsewhere', async () => {
  const cluster = await testCluster();
  const brokers = [await cluster.broker(), await cluster.broker({ shard: 'broker-b' })];
  const { admin, consume } = clientsAt(brokers[0].address);
  await expect.poll(async () => (await admin.listShards()).length).toBe(2);
  await admin.createTopic('orders', { queues: 1, shards: ['broker-a'] });
  await admin.createTopic('clicks', { queues: 1, shards: ['broker-b'] });
  const running = await consume({ group: 'preview', topic: 'orders' });
  await admin.configureGroup('preview', { expireAfterMs: 500 });
  await sleep(7000);

  await admin.resetGroup({ group: 'preview', topic: 'clicks', to: 'first' });
  const topics = async () => (await admin.listGroups()).map((group) => group.topics);
  await expect.poll(topics, { timeout: 20_000 }).toEqual([['orders']]);
  await running.close();
  await expect.poll(topics).toEqual([]);
});
