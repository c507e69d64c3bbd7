import { expect, test } from 'vitest';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { receiver, SIMPLE } from '../../server/grpc/receiver.ts';
import { interleaved, someKeys } from '../../support/ledger.ts';
import { rawClient } from '../../support/raw-client.ts';
import { group, topic } from '../../support/stage.ts';
import { clientsOf, testCluster } from './support/rig.ts';

const KEYS = someKeys(8);

test('a consumer of two shards keeps its handles through a failover, and may go on at another node', async () => {
  const cluster = await testCluster();
  const a = await cluster.broker({ shard: 'a' });
  const b = await cluster.broker({ shard: 'b' });
  const standby = await cluster.broker({ shard: 'b' });
  const { admin, producer } = clientsOf(a);
  const leaders = async () => (await admin.clusterStatus()).flatMap(({ leader }) => leader ?? []);
  await expect.poll(leaders).toEqual([a.address, b.address]);
  await admin.createTopic(topic, { queues: 4 });
  await admin.configureGroup(group, { retry: { maxAttempts: 1 } });
  for (const body of interleaved(KEYS, 1, 2)) await producer.send({ topic, key: body[0], body });
  const fromBoth = (consumer) =>
    Promise.all(['a', 'b'].map(async (shard) => (await consumer.receive({ ...SIMPLE, shard })).messages));
  const attemptsOf = (messages) => messages.map(({ name, attempt }) => `${name} ${attempt}`).sort();

  const [ofA, [failing, ...ofB]] = await fromBoth(receiver(b.address, { clientId: 'ann' }));
  expect(attemptsOf([...ofA, failing, ...ofB])).toEqual(KEYS.map((key) => `${key}1 1`));
  await b.close();
  await expect.poll(leaders).toEqual([a.address, standby.address]);

  // This node has never heard of her, and only her heartbeat can tell the new leader that she lives.
  const ann = receiver(a.address, { clientId: 'ann' });
  const lane = { group, topic, key: failing.name[0] };
  expect((await admin.explainKey(lane)).holder).toBe('ann');
  await ann.heartbeat();
  const { members } = JSON.parse(
    (await rawClient(standby.address).ask(CALL_CODES.describeGroup, {}, { group })).body.toString(),
  );
  expect(members).toMatchObject([{ id: 'ann', address: expect.any(String) }]);

  await ann.fail(failing);
  expect(await ann.ack(...ofA, ...ofB)).toBe(v2.Code.OK);
  expect((await admin.explainKey(lane)).state).toBe('parked');
  const seconds = KEYS.filter((key) => key !== lane.key).map((key) => `${key}2 1`);
  expect(attemptsOf((await fromBoth(ann)).flat())).toEqual(seconds);

  await receiver(standby.address, { clientId: 'ann' }).leave();
  expect(attemptsOf((await fromBoth(receiver(a.address))).flat())).toEqual(seconds);
});
