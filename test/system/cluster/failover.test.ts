// What is under way at the very moment that a leader loses NATS, or its disk.
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import type { BrokerOptions } from '../../../src/broker.ts';
import { PushConsumer } from '../../../src/index.ts';
import { interceptWrites } from './support/disk.ts';
import {
  askAsStockClient,
  bodiesOf,
  clientsOf,
  expectSameLogs,
  storedIn,
  testCluster,
} from './support/rig.ts';
import { Wire } from './support/wire.ts';

async function leaderBehindWire(options: BrokerOptions = {}) {
  const cluster = await testCluster(options);
  const wire = await Wire.to(cluster.nats);
  onTestFinished(() => wire.close());
  const leader = await cluster.broker({ nats: wire.urls });
  await clientsOf(leader).admin.createTopic('orders', { queues: 2 });
  return { cluster, wire, leader };
}

test('a send that was stored, but never acknowledged, is not stored again by the successor', async () => {
  const { cluster, wire, leader } = await leaderBehindWire();
  const standby = await cluster.broker();
  const { admin, producer } = clientsOf(leader, standby);
  await producer.send({ topic: 'orders', key: 'a', body: 'created' });
  wire.cut(['nats']);
  const sent = await producer.send({ topic: 'orders', key: 'a', body: 'paid' });
  await producer.send({ topic: 'orders', key: 'a', body: 'completed' });

  const [{ leader: successor }] = await admin.clusterStatus();
  expect(successor).toBe(standby.address);
  const stored = await storedIn(standby.address, 'orders');
  expect(bodiesOf(stored)).toEqual(['created', 'paid', 'completed']);
  expect(stored[1]).toMatchObject({ position: sent.position, offset: sent.offset });
});

test.for(['key', 'queue'] as const)(
  'ordering by %s, a running handler keeps its lane, and a timer fires once',
  async (ordering) => {
    const { cluster, wire, leader } = await leaderBehindWire();
    const standby = await cluster.broker();
    const { nameServer, producer } = clientsOf(leader, standby);
    const events: string[] = [];
    let finish!: () => void;
    const finishing = new Promise<void>((resolve) => (finish = resolve));
    const join = async () => {
      const settings = { group: 'billing', topic: 'orders', ordering, leaseMs: 60_000 };
      const consumer = new PushConsumer({ nameServer, ...settings, onError() {} });
      onTestFinished(() => consumer.close({ signal: AbortSignal.timeout(1000) }).catch(() => {}));
      await consumer.start(async ({ body }) => {
        events.push(String(body));
        await finishing;
      });
    };
    await join();
    await producer.send({ topic: 'orders', key: 'a', body: 'running' });
    await expect.poll(() => events).toEqual(['running']);
    await producer.send({ topic: 'orders', key: 'a', body: 'delayed', delayMs: 1500 });

    wire.cut();
    await expect.poll(async () => bodiesOf(await storedIn(standby.address, 'orders'))).toContain('delayed');
    await join();
    await sleep(1000);
    expect(events).toEqual(['running']);
    // The old leader has fired the timer too, and now tries to store that.
    wire.mend();
    finish();
    await producer.send({ topic: 'orders', key: 'a', body: 'last' });
    await expect.poll(() => events).toEqual(['running', 'delayed', 'last']);
  },
);

test('a standby takes over from a leader whose disk hangs', async () => {
  const hung = new Set<string>();
  let mend!: () => void;
  const mending = new Promise<void>((resolve) => (mend = resolve));
  interceptWrites((path) => hung.has(dirname(path)) && mending);
  const cluster = await testCluster();
  const [leader, standby] = [await cluster.broker(), await cluster.broker()];
  const { producer } = clientsOf(leader, standby);
  await producer.send({ topic: 'orders', key: 'a', body: 'created' });
  hung.add(`${leader.dataDir}/log`);
  await producer.send({ topic: 'orders', key: 'a', body: 'paid' }).finally(mend);
  expect(bodiesOf(await storedIn(standby.address, 'orders'))).toEqual(['created', 'paid']);
  await expectSameLogs([leader, standby]);
});

test('a resize does not settle while stock producers can get no route', async () => {
  const resizeSettleMs = 7000;
  const { wire, leader } = await leaderBehindWire({ resizeSettleMs });
  const { admin } = clientsOf(leader);
  await askAsStockClient(leader, 'orders');
  await admin.resizeTopic('orders', 4);
  // An append that hangs would stop the clock, so the last must be in.
  await sleep(1000);
  wire.cut();
  await sleep(resizeSettleMs + 2000);
  wire.reset();
  expect((await admin.describeTopic('orders')).resize).toMatchObject({ fromQueues: 2, toQueues: 4 });
  await expect.poll(async () => (await admin.describeTopic('orders')).resize).toBeUndefined();
});
