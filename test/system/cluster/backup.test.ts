import { join } from 'node:path';
import { expect, test } from 'vitest';
import { backUpBroker, verifyDataFolder } from '../../../src/broker.ts';
import { run } from '../../cli/run.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { clientsOf as consumersOf } from '../../support/clients.ts';
import { byKey, interleaved, someKeys } from '../../support/ledger.ts';
import { sendPadded } from '../../support/log-files.ts';
import { clientsOf, testCluster } from './support/rig.ts';

const billing = { group: 'billing', topic: 'orders' };
const round = (from, to) => interleaved(someKeys(16), from, to);

test('a backup of two shards outlasts a failover, and founds a new cluster that goes on in order', async () => {
  const { nats, broker } = await testCluster({ segmentBytes: 16_384 });
  const flags = [`--nats=${nats.urls}`, `--nats-monitor=${nats.monitors}`, '--nats-replicas=1'];
  const leader = await testBrokerProcess([...flags, '--shard=west', '--segment-size=16KiB']);
  const [standby, east] = await Promise.all([broker({ shard: 'west' }), broker({ shard: 'east' })]);
  const { admin, producer, nameServer } = clientsOf(standby, east);
  await expect
    .poll(() => admin.listShards())
    .toMatchObject([{ address: east.address }, { address: leader.address }]);
  await admin.createTopic('orders', { queues: 2 });
  const { queues } = await admin.describeTopic('orders');
  await sendPadded(producer, round(1, 5));
  const first = await consumersOf(nameServer).consume(billing);
  await expect.poll(() => first.bodies.length).toBe(80);
  await first.close();
  await sendPadded(producer, round(6, 20));

  const root = await temporaryFolder();
  const dir = join(root, 'backup');
  const { shards } = await backUpBroker(dir, {
    nameServer,
    timeoutMs: 10_000,
    onProgress({ doneBytes }) {
      if (doneBytes > 40_000) leader.freeze();
    },
  });
  await leader.kill();
  expect(await admin.listShards()).toMatchObject([{}, { address: standby.address }]);
  expect(shards.map(({ name, messages }) => [name, messages > 0])).toEqual([
    ['east', true],
    ['west', true],
  ]);
  expect(await verifyDataFolder(dir)).toMatchObject({ messages: 320, damage: [] });
  const one = await run(['backup', join(root, 'one'), '--shard', 'west', '-n', east.address, '--json']);
  expect(JSON.parse(one.stdout).shards).toMatchObject([{ name: 'west', messages: shards[1].messages }]);
  await Promise.all([standby.close(), east.close()]);

  expect(await run(['restore', dir, join(root, 'both')])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('has the shards east, west'),
  });
  const next = await testCluster();
  const founders: Awaited<ReturnType<typeof broker>>[] = [];
  for (const shard of ['west', 'east']) {
    const dataDir = join(root, shard);
    expect(await run(['restore', '--shard', shard, dir, dataDir])).toMatchObject({ status: 0 });
    founders.push(await next.broker({ shard, dataDir }));
  }
  // The restored log reaches a broker that began empty.
  const successor = await next.broker({ shard: 'west' });
  await founders[0].close();
  const restored = clientsOf(successor, founders[1]);
  expect((await restored.admin.describeTopic('orders')).queues).toHaveLength(queues.length);
  await sendPadded(restored.producer, round(21, 22));
  const { bodies } = await consumersOf(restored.nameServer).consume(billing);
  await expect.poll(() => byKey(bodies)).toEqual(byKey(round(6, 22)));
});
