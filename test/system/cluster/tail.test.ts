import { expect, test } from 'vitest';
import { byKey, interleaved, keyOfName, someKeys } from '../../support/ledger.ts';
import { take } from '../../support/take.ts';
import { clientsOf, testCluster } from './support/rig.ts';

test('a tail of two shards shows each key once and in order, through a failover', async () => {
  const cluster = await testCluster();
  const west = await cluster.broker({ shard: 'west' });
  const [standby, east] = await Promise.all([
    cluster.broker({ shard: 'west' }),
    cluster.broker({ shard: 'east' }),
  ]);
  const { admin, producer } = clientsOf(standby);
  await expect
    .poll(() => admin.listShards())
    .toMatchObject([{ address: east.address }, { address: west.address }]);
  const topic = 'orders';
  await admin.createTopic(topic, { queues: 4 });
  const send = (names) =>
    Promise.all(names.map((body) => producer.send({ topic, key: keyOfName(body), body })));
  const names = interleaved(someKeys(12), 1, 6);

  const seen = take(await admin.tail({ topic, onNotice() {} }), names.length);
  const sent = await send(names.slice(0, 36));
  expect(new Set(sent.map(({ queue }) => queue.brokerName)).size).toBe(2);
  await west.close();
  await send(names.slice(36));
  expect(byKey(await seen)).toEqual(byKey(names));
  expect(await admin.listGroups()).toEqual([]);
});
