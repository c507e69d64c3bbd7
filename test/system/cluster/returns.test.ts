import { expect, test } from 'vitest';
import { encodeProperties } from '../../../src/protocol/message/properties.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { rawClient } from '../../support/raw-client.ts';
import { clientsOf, testCluster } from './support/rig.ts';

const [topic, group] = ['orders', 'billing'];

test("a stock consumer's dead letter is sent on to the shard that has its message, but not for ever", async () => {
  const cluster = await testCluster();
  const brokers = {
    west: await cluster.broker({ shard: 'west' }),
    east: await cluster.broker({ shard: 'east' }),
  };
  const { admin, producer } = clientsOf(brokers.west);
  await expect.poll(async () => (await admin.listShards()).filter(({ address }) => address)).toHaveLength(2);
  await admin.createTopic(topic, { queues: 4 });
  const { id, queue } = await producer.send({ topic, key: 'A', body: 'paid' });
  const own = rawClient(brokers[queue.brokerName].address);
  const other = rawClient(brokers[queue.brokerName === 'west' ? 'east' : 'west'].address);
  const pull = { consumerGroup: group, topic, queueId: 0, queueOffset: 0, sysFlag: PullFlag.hasSubscription };
  for (const { ask } of [own, other]) await ask(RequestCode.pull, pull);

  const properties = encodeProperties({ UNIQ_KEY: id, RETRY_TOPIC: topic });
  const giveUp = async ({ ask }, reconsumeTimes: number) => {
    const fields = { topic: `%RETRY%${group}`, properties, reconsumeTimes, maxReconsumeTimes: 1 };
    return (await ask(RequestCode.send, fields, Buffer.from('paid'))).code;
  };
  expect(await giveUp(other, 1)).toBe(ResponseCode.unavailable);
  expect(await giveUp(own, 1)).toBe(ResponseCode.success);
  expect(await giveUp(other, 17)).toBe(ResponseCode.success);
});
