import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import type * as Server from '../../../src/broker.ts';
import { startBroker } from '../../../src/broker.ts';
import { Nats } from '../../../src/jetstream/nats.ts';
import { Registry } from '../../../src/jetstream/registry.ts';
import { FORMAT_VERSION } from '../../../src/model/format.ts';
import { LogWriter } from '../../../src/store/log-writer.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { clientsOf as consumersOf } from '../../support/clients.ts';
import { builtRelease, EARLIER_RELEASE } from '../interop/support/release.ts';
import { bodiesOf, clientsOf, storedIn, testCluster } from './support/rig.ts';
import { Wire } from './support/wire.ts';

const [topic, group] = ['orders', 'billing'];
const segmentBytes = 16_384;

let old: typeof Server;
beforeAll(async () => {
  old = await import(pathToFileURL(join(await builtRelease(EARLIER_RELEASE), 'broker.js')).href);
});

async function startOld(nats: string, options: Server.BrokerOptions = {}) {
  const broker = await old.startBroker({
    port: 0,
    nats,
    natsReplicas: 1,
    logLevel: 'silent',
    segmentBytes,
    ...options,
  });
  onTestFinished(() => broker.close());
  return broker;
}

test("the earlier release's streams open whole, and its brokers stop once today's has led", async () => {
  const cluster = await testCluster({ segmentBytes });
  const dataDir = await temporaryFolder();
  const leader = await startOld(cluster.nats.urls, { dataDir, retentionBytes: 65_536 });
  const { admin, producer } = clientsOf(leader);
  const retry = { maxAttempts: 1 };
  const consumer = await consumersOf(leader.address).consume({ group, topic, retry }, ({ key }) => {
    if (key === 'parked') throw new Error('declined');
  });
  for (const body of ['first', 'second']) await producer.send({ topic, key: 'parked', body });
  // Until the stream is trimmed, and the parked messages are only in the base.
  await expect
    .poll(async () => {
      await producer.send({ topic, key: 'busy', body: 'x'.repeat(10_000) });
      return (await cluster.streams.info('ordermq-log-broker-a')).state.first_seq;
    })
    .toBeGreaterThan(20);
  await expect.poll(async () => (await admin.describeGroup(group)).topics).toMatchObject([{ lag: 2 }]);
  await consumer.close();
  await producer.send({ topic, key: 'waiting', body: 'third' });
  await producer.close();

  const fetched = await cluster.broker();
  await leader.close();
  const upgraded = await cluster.broker({ dataDir });
  await expect(startOld(cluster.nats.urls)).rejects.toMatchObject({ code: 'DATA_FORMAT' });
  const lane = { group, topic, key: 'parked' };
  expect(await clientsOf(fetched).admin.explainKey(lane)).toMatchObject({ state: 'parked', waiting: 1 });
  await fetched.close();

  await clientsOf(upgraded).admin.retryKey(lane);
  const { bodies } = await consumersOf(upgraded.address).consume({ group, topic, concurrency: 1 });
  await expect.poll(() => bodies.filter((body) => body !== 'third')).toEqual(['first', 'second']);
  await expect.poll(() => bodies).toContain('third');
});

test("a standby of the earlier release stops when today's takes the lead, and after a checkpoint too", async () => {
  const cluster = await testCluster({ segmentBytes });
  const first = await startOld(cluster.nats.urls);
  const today = await cluster.broker();
  const wire = await Wire.to(cluster.nats);
  onTestFinished(() => wire.close());
  const standby = await startOld(wire.urls);
  wire.cut();
  await first.close();
  const { producer } = clientsOf(today);
  await producer.send({ topic, body: 'new' });
  wire.mend();
  expect(await standby.closed).toMatchObject({
    code: 'DATA_FORMAT',
    message: expect.stringContaining('upgrade ordermq'),
  });

  for (let count = 0; count < 5; count++) await producer.send({ topic, body: 'x'.repeat(10_000) });
  await expect(startOld(cluster.nats.urls)).rejects.toMatchObject({ code: 'DATA_FORMAT' });
  expect(bodiesOf(await storedIn(today.address, topic))).toHaveLength(6);
});

const TOO_NEW = {
  code: 'DATA_FORMAT',
  message: expect.stringMatching(
    `NATS stream .* has format ${FORMAT_VERSION + 1}, and this ordermq reads up to ${FORMAT_VERSION}: upgrade`,
  ),
};

test('a standby, and a broker that joins, refuse a log that a newer leader has begun', async () => {
  const cluster = await testCluster();
  const appendState = vi.spyOn(LogWriter.prototype, 'appendState');
  onTestFinished(() => appendState.mockRestore());
  await cluster.broker();
  await using standby = await startBroker({ port: 0, ...cluster.nats.options, logLevel: 'silent' });
  (appendState.mock.contexts[0] as LogWriter).appendState({ type: 'format', version: FORMAT_VERSION + 1 });
  expect(await standby.closed).toMatchObject(TOO_NEW);
  await expect(cluster.broker()).rejects.toMatchObject(TOO_NEW);
});

test('a broker refuses a base of a newer format before it fetches any', async () => {
  const cluster = await testCluster();
  await (await cluster.broker()).close();
  const nats = await Nats.connect(cluster.nats.options);
  onTestFinished(() => nats.connection.close());
  const registry = await Registry.open(nats);
  const base = registry.get<object>('base.broker-a')!.value;
  expect(base).toMatchObject({ format: FORMAT_VERSION });
  await registry.set('base.broker-a', { ...base, format: FORMAT_VERSION + 1 });
  const dataDir = await temporaryFolder();
  await expect(cluster.broker({ dataDir })).rejects.toMatchObject(TOO_NEW);
  expect(await readdir(dataDir)).toEqual([]);
});
