import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { call } from '../../../src/client/transport/call.ts';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import { retrying } from '../../../src/client/transport/waiting.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { clientsOf, testCluster } from './support/rig.ts';
import { Wire } from './support/wire.ts';

const LEASE_MS = 3000;
const HOLDER = { group: 'billing', topic: 'orders', member: 'holder' };
const RETRY = { delayMs: 1, maxDelayMs: 1, onExhausted: 'park' } as const;
const PATIENT = { timeoutMs: 60_000 };

/** A leader behind a wire, and a member of a group that speaks to it directly. */
async function leaderWithMember(ordering: 'key' | 'queue') {
  const cluster = await testCluster();
  const wire = await Wire.to(cluster.nats);
  onTestFinished(() => wire.close());
  const leader = await cluster.broker({ nats: wire.urls });
  await clientsOf(leader).admin.createTopic('orders', { queues: 1 });
  const raw = new RemotingClient({ nameServer: leader.address });
  onTestFinished(() => raw.close());
  const to = ({ address }) => raw.connectionTo({ name: '', address });
  const join = (leaseMs: number) =>
    call(
      to(leader),
      'joinGroup',
      { ...HOLDER, ordering, tags: '*', from: 'first', leaseMs, retry: RETRY },
      PATIENT,
    );
  const lock = (broker) => call(to(broker), 'lockQueues', { ...HOLDER, queueIds: [0] }, PATIENT);
  return { cluster, wire, leader, to, join, lock };
}

test('a leader that is cut off renews no lock, and its successor lets the holder keep it', async () => {
  const { cluster, wire, leader, join, lock } = await leaderWithMember('queue');
  const standby = await cluster.broker();
  await join(60_000);
  const { grants } = await lock(leader);
  wire.cut();
  await expect(lock(leader)).rejects.toMatchObject({ code: 'UNAVAILABLE' });
  expect((await retrying(() => lock(standby), PATIENT)).grants).toEqual(grants);
});

test('a leader that is cut off does not answer an empty fetch, which would renew the lease', async () => {
  const { wire, leader, to, join } = await leaderWithMember('key');
  await join(60_000);
  const fetch = (fetchId: number) => {
    const limits = { maxMessages: 1, maxBytes: 1000, maxRun: 1, waitMs: 0 };
    const body = Buffer.from(JSON.stringify({ ...HOLDER, ...limits, fetchId, receivedEpoch: 0 }));
    return to(leader).request({ code: RequestCode.fetchLanes, body }, PATIENT);
  };
  await fetch(1);
  wire.cut();
  await expect(fetch(2)).rejects.toMatchObject({ code: 'UNAVAILABLE' });
});

test('a lease does not run out while NATS is away', async () => {
  const { wire, leader, join, lock } = await leaderWithMember('queue');
  await join(LEASE_MS);
  const { grants } = await lock(leader);
  wire.cut();
  await expect(lock(leader)).rejects.toMatchObject({ code: 'UNAVAILABLE' });
  await sleep(LEASE_MS);
  await expect(lock(leader)).rejects.toThrow(/has no quorum/);
  wire.reset();
  const renewal = () =>
    lock(leader).catch((error) => (error.code === 'UNAVAILABLE' ? Promise.reject(error) : error));
  expect(await retrying(renewal, PATIENT)).toMatchObject({ grants });
});
