import { randomBytes } from 'node:crypto';
import { open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { PushConsumer } from '../../src/index.ts';
import { testBroker } from '../support/broker.ts';
import { segmentsIn } from './support/logs.ts';
import { bodiesOf, clientsOf, expectSameLogs, storedIn, testCluster } from './support/rig.ts';

const SMALL_LOG = { segmentBytes: 16_384, retentionBytes: 65_536 };

async function sendEach(producer, count: number, topic = 'orders') {
  for (let number = 0; number < count; number++) {
    await producer.send({ topic, key: 'busy', body: String(number).padEnd(4000) });
  }
}

async function overwrite(path: string, fileOffset: number) {
  const file = await open(path, 'r+');
  await file.write('damage', fileOffset);
  await file.close();
}

/** Finishes everything but the key "stuck", which it parks. */
async function parkingConsumer(nameServer: string) {
  const retry = { maxAttempts: 1 };
  const consumer = new PushConsumer({
    nameServer,
    group: 'billing',
    topic: 'orders',
    retry,
    onNotice() {},
    onError() {},
  });
  const state = { isMended: false, done: [] as string[] };
  onTestFinished(() => consumer.close({ signal: AbortSignal.timeout(1000) }).catch(() => {}));
  await consumer.start(({ key, body }) => {
    if (key === 'stuck' && !state.isMended) throw new Error('declined');
    state.done.push(body.toString().trim());
  });
  return state;
}

test('a successor has the messages, parked lanes, timers and resize of the leader before it', async () => {
  const cluster = await testCluster();
  const [first, second] = [await cluster.broker(), await cluster.broker()];
  const { nameServer, admin, producer } = clientsOf(first, second);
  await admin.createTopic('orders', { queues: 2 });
  const consumer = await parkingConsumer(nameServer);
  const lane = { group: 'billing', topic: 'orders', key: 'stuck' };
  const stuck = await producer.send({ topic: 'orders', key: 'stuck', body: 'first' });
  await expect.poll(async () => (await admin.explainKey(lane)).state).toBe('parked');
  await admin.resizeTopic('orders', 4);
  await producer.send({ topic: 'orders', key: 'stuck', body: 'second' });
  await producer.send({ topic: 'large', body: randomBytes(4 * 2 ** 20) });
  await producer.send({ topic: 'orders', key: 'late', body: 'delayed', delayMs: 3_600_000 });
  const before = { topic: await admin.describeTopic('orders'), large: await storedIn(nameServer, 'large') };
  expect(await admin.clusterStatus()).toMatchObject([
    { name: 'broker-a', leader: first.address, epoch: 1, standbys: [{ address: second.address }] },
  ]);

  await first.close();
  const { queues, delayed, resize } = await admin.describeTopic('orders');
  expect({ queues, delayed, resize }).toEqual({
    queues: before.topic.queues,
    delayed: 1,
    resize: before.topic.resize,
  });
  expect(await admin.clusterStatus()).toMatchObject([{ leader: second.address, epoch: 2, standbys: [] }]);
  expect((await storedIn(nameServer, 'large'))[0].body.equals(before.large[0].body)).toBe(true);
  expect(await admin.explainKey(lane)).toMatchObject({ state: 'parked', head: { position: stuck.position } });
  consumer.isMended = true;
  await admin.retryKey(lane);
  await expect.poll(() => consumer.done).toEqual(['first', 'second']);
});

test('after retention has trimmed the stream, an empty broker and one that was away both catch up', async () => {
  const cluster = await testCluster(SMALL_LOG);
  const [leader, standby, away] = [await cluster.broker(), await cluster.broker(), await cluster.broker()];
  const { nameServer, admin, producer } = clientsOf(leader, standby, away);
  await admin.createTopic('orders', { queues: 2 });
  const consumer = await parkingConsumer(nameServer);
  const stuck = await producer.send({ topic: 'orders', key: 'stuck', body: 'kept' });
  await away.close();
  await sendEach(producer, 100);
  const sizeOf = async (name: string) => (await cluster.streams.info(name)).state.bytes;
  await expect.poll(() => sizeOf('ordermq-log-broker-a')).toBeLessThan(200_000);
  await expect.poll(() => sizeOf('ordermq-base-broker-a')).toBeLessThan(50_000);

  await away.restart();
  const empty = await cluster.broker();
  await expectSameLogs(admin, [leader, standby, away, empty]);
  expect((await segmentsIn(empty.dataDir))[0]).toMatchObject({ start: 0, generation: 1 });

  for (const broker of [standby, away, leader]) await broker.close();
  const last = clientsOf(empty);
  const lane = { group: 'billing', topic: 'orders', key: 'stuck' };
  expect(await last.admin.explainKey(lane)).toMatchObject({ head: { position: stuck.position } });
  await standby.restart();
  consumer.isMended = true;
  await last.admin.retryKey(lane);
  await expect.poll(() => consumer.done).toContain('kept');
});

test("a single broker's data becomes the first shard", async () => {
  const single = await testBroker({ segmentBytes: 16_384 });
  await sendEach(clientsOf(single).producer, 20);
  const before = await storedIn(single.address, 'orders');
  const cluster = await testCluster();
  await single.restart({ nats: cluster.nats.urls, natsReplicas: 1 });
  const joined = await cluster.broker();
  const { admin, producer } = clientsOf(joined);
  await producer.send({ topic: 'orders', key: 'busy', body: 'after' });
  await expectSameLogs(admin, [single, joined]);

  await single.close();
  const placeOf = ({ position, offset, lane, body }) => ({ position, offset, lane, body: String(body) });
  const after = await storedIn(joined.address, 'orders');
  expect(after.map(placeOf)).toEqual([...before.map(placeOf), expect.objectContaining({ body: 'after' })]);
});

test('a damaged copy is fetched again, whether a start or a read meets the damage', async () => {
  const cluster = await testCluster({ segmentBytes: 16_384 });
  const [leader, standby] = [await cluster.broker(), await cluster.broker()];
  const { nameServer, admin, producer } = clientsOf(leader, standby);
  await sendEach(producer, 20);
  const sent = bodiesOf(await storedIn(nameServer, 'orders'));
  await expectSameLogs(admin, [leader, standby]);

  await standby.close();
  await rm((await segmentsIn(standby.dataDir))[1].path);
  await standby.restart();
  await expectSameLogs(admin, [leader, standby]);

  await overwrite((await segmentsIn(leader.dataDir))[0].path, 2000);
  expect(bodiesOf(await storedIn(nameServer, 'orders'))).toEqual(sent);
  await expectSameLogs(admin, [leader, standby]);
  expect((await admin.clusterStatus())[0].epoch).toBeGreaterThan(1);
});

test('a folder is refused where its log does not belong', async () => {
  const cluster = await testCluster();
  const member = await cluster.broker();
  await sendEach(clientsOf(member).producer, 1);
  const stranger = await testBroker();
  await stranger.close();
  await expect(cluster.broker({ dataDir: stranger.dataDir })).rejects.toThrow(/holds another log/);

  await expect(member.restart({ shard: 'other' })).rejects.toThrow(/belongs to the shard "broker-a"/);
  await expect(member.restart({ nats: undefined })).rejects.toThrow(/is a copy of the shard "broker-a"/);
  const fresh = await testCluster();
  await expect(member.restart({ nats: fresh.nats.urls })).rejects.toThrow(/this NATS does not have/);

  await rm(join(member.dataDir, 'shard'));
  await expect(member.restart()).rejects.toThrow(/holds another log/);
  await member.restart({ nats: fresh.nats.urls });
  expect(await storedIn(member.address, 'orders')).toHaveLength(1);
});
