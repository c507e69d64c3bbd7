import { expect, test } from 'vitest';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { clientsOf, storedIn, testCluster } from './support/rig.ts';

const topic = 'orders';

test('dedupIds and the names of delayed messages outlive their leader, on each shard of a topic', async () => {
  const { nats, broker } = await testCluster();
  const flags = [
    `--nats=${nats.urls}`,
    `--nats-monitor=${nats.monitors}`,
    '--nats-replicas=1',
    '--shard=west',
  ];
  const leader = await testBrokerProcess(flags);
  const [standby, east] = await Promise.all([broker({ shard: 'west' }), broker({ shard: 'east' })]);
  const { admin, producer, nameServer } = clientsOf(standby, east);
  await expect
    .poll(() => admin.listShards())
    .toMatchObject([{ address: east.address }, { address: leader.address }]);
  await admin.createTopic(topic, { queues: 2 });

  // Every other one has no key, and half of each kind wait.
  const refs = Array.from({ length: 40 }, (_, n) => ({
    topic,
    key: n % 2 ? `k${n}` : undefined,
    dedupId: `d${n}`,
  }));
  const sendAll = (sender: typeof producer) =>
    Promise.all(refs.map((ref, n) => sender.send({ ...ref, body: `${n}`, delayMs: n < 20 ? 1_800_000 : 0 })));
  const firsts = await sendAll(producer);
  expect(new Set(firsts.slice(0, 20).map(({ queue }) => queue.brokerName))).toEqual(
    new Set(['east', 'west']),
  );
  for (const ref of refs.slice(0, 10)) await producer.cancelDelayed(ref);

  await leader.kill();
  const other = clientsOf(standby, east).producer;
  expect(await sendAll(other)).toEqual(firsts.map((first) => ({ ...first, duplicate: true })));
  const outcomes = await Promise.all(refs.map((ref) => other.cancelDelayed(ref)));
  expect(outcomes).toEqual(refs.map((_, n) => ({ cancelled: n < 20 })));
  expect(await admin.describeTopic(topic)).toMatchObject({ delayed: 0, dedupIds: 40, repeatedSends: 40 });
  expect(await storedIn(nameServer, topic)).toHaveLength(20);

  // Neither could be sure to reach the shard that knows.
  await expect(other.cancelDelayed({ topic, id: firsts[0].id })).rejects.toThrow('needs the key');
  const selected = other.send({ topic, dedupId: 'd', body: 'x' }, { selector: ([queue]) => queue });
  await expect(selected).rejects.toThrow('cannot be used with a selector');
});
