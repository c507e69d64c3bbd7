// A real RocketMQ that is set up to replicate each message, and has no replica.
import { expect, onTestFinished, test } from 'vitest';
import { Admin } from '../../../src/index.ts';
import { storedByKey, testProducer } from '../../client/producer/stored.ts';
import { type RocketMqOptions, startRocketMq } from './support/rocketmq.ts';

const topic = 'orders';

async function sendOne({ version, brokerConfig }: RocketMqOptions) {
  const { nameServer, close } = await startRocketMq({
    version,
    brokerConfig: { brokerRole: 'SYNC_MASTER', ...brokerConfig },
  });
  onTestFinished(close);
  await using admin = new Admin({ nameServer });
  await admin.createTopic(topic, { queues: 1 });
  const producer = testProducer(nameServer, { sendTimeoutMs: 10_000 });
  const error = await producer.send({ topic, key: 'A', body: 'A1' }).catch((thrown) => thrown);
  return { error, stored: () => storedByKey(nameServer, topic) };
}

test('"replica unavailable" leaves the outcome unknown, and the send is not repeated', async () => {
  const { error, stored } = await sendOne({ version: '4.9.7' });
  expect(error).toMatchObject({ code: 'OUTCOME_UNKNOWN', message: expect.stringContaining('no replica') });
  await expect.poll(stored).toEqual({ A: ['A1'] });
});

test('"in-sync replicas not enough" is a certain refusal', async () => {
  const brokerConfig = { totalReplicas: 2, inSyncReplicas: 2, enableSlaveActingMaster: true };
  const { error, stored } = await sendOne({ version: '5.5.0', brokerConfig });
  expect(error).toMatchObject({
    code: 'TIMEOUT',
    message: expect.stringContaining('in-sync replicas not enough'),
  });
  expect(await stored()).toEqual({});
});
