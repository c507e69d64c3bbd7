// The C++ client, which Python's wraps, leaves it to the broker's JSON library to make sense of its types.
import { expect, test } from 'vitest';
import { Admin, Producer } from '../../../../src/index.ts';
import { RECALL_CODE, RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { FrameReader } from '../../../../src/protocol/remoting/frame.ts';
import { testBroker } from '../../../support/broker.ts';
import { rawClient } from '../../../support/raw-client.ts';

async function heartbeatWith(consumer) {
  const { address } = await testBroker();
  const client = rawClient(address, undefined, { language: 'CPP' });
  const subscriptionDataSet = [{ topic: 'orders', subString: '*', subVersion: '1700000000000' }];
  const consumerDataSet = [{ groupName: 'billing', subscriptionDataSet, ...consumer }];
  return {
    address,
    client,
    answer: await client.ask(RequestCode.heartbeat, {}, { clientID: 'cpp', consumerDataSet }),
  };
}

test.for([
  [[1, 1, 0], 'CONSUME_PASSIVELY CLUSTERING CONSUME_FROM_LAST_OFFSET'],
  [[0, 1, 4], 'CONSUME_ACTIVELY CLUSTERING CONSUME_FROM_FIRST_OFFSET'],
  [[1, 0, 5], 'CONSUME_PASSIVELY BROADCASTING CONSUME_FROM_TIMESTAMP'],
] as const)('the ordinals %j in a heartbeat mean %s', async ([ordinals, names]) => {
  const [consumeType, messageModel, consumeFromWhere] = ordinals;
  const { client } = await heartbeatWith({ consumeType, messageModel, consumeFromWhere });
  const { body } = await client.ask(RequestCode.groupConnections, { consumerGroup: 'billing' });
  const group = JSON.parse(body.toString());
  expect(`${group.consumeType} ${group.messageModel} ${group.consumeFromWhere}`).toBe(names);
});

test('an ordinal that names nothing is refused with its field', async () => {
  const { answer } = await heartbeatWith({ messageModel: 2 });
  expect(answer.code).toBe(ResponseCode.badParameter);
  expect(answer.remark).toContain('messageModel');
});

test('a list of no queues may be left out', async () => {
  const { client } = await heartbeatWith({});
  for (const code of [RequestCode.lock, RequestCode.unlock]) {
    const answer = await client.ask(code, {}, { consumerGroup: 'billing', clientId: 'cpp' });
    expect(answer.code).toBe(ResponseCode.success);
  }
});

test('a pull from before a recall does not undo the reset, though it comes after the offset was read', async () => {
  const { address, client } = await heartbeatWith({ consumeType: 1, messageModel: 1 });
  await using admin = new Admin({ nameServer: address });
  await using producer = new Producer({ nameServer: address });
  await admin.createTopic('orders', { queues: 1 });
  for (const body of ['1', '2', '3']) await producer.send({ topic: 'orders', body });
  const queue = { consumerGroup: 'billing', topic: 'orders', queueId: 0 };
  const pull = async (at) =>
    (await client.ask(RequestCode.pull, { ...queue, queueOffset: at, commitOffset: at, sysFlag: 1 })).code;
  const committed = async () => (await client.ask(RequestCode.readOffset, queue)).fields.offset;
  await pull(0);
  await pull(3);

  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  expect(await committed()).toBe('0');
  expect(await pull(3)).toBe(ResponseCode.systemError);
  expect(await pull(0)).toBe(ResponseCode.success);
  expect(await pull(3)).toBe(ResponseCode.noNewMessage);
  expect(await committed()).toBe('3');
});

test('a recall is plain JSON, and the pull that the client holds is answered before it', async () => {
  const { address, client } = await heartbeatWith({ consumeType: 1, messageModel: 1 });
  await using admin = new Admin({ nameServer: address });
  await admin.createTopic('orders', { queues: 1 });
  const pull = { consumerGroup: 'billing', topic: 'orders', queueId: 0, queueOffset: 0 };
  const held = client.ask(RequestCode.pull, { ...pull, sysFlag: 2, suspendTimeoutMillis: 60_000 });
  await client.ask(RequestCode.pull, pull);
  const [reader, recalls] = [new FrameReader(), []];
  client.socket.on('data', (chunk) => {
    reader.push(chunk);
    for (let frame = reader.next(); frame; frame = reader.next())
      if (frame.code === RECALL_CODE) recalls.push(JSON.parse(frame.body.toString()));
  });

  const reset = admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  await held;
  expect(recalls).toEqual([]);
  await reset;
  const offsetTable = [{ brokerName: 'broker-a', topic: 'orders', queueId: 0, offset: -1 }];
  await expect.poll(() => recalls).toEqual([{ offsetTable }]);
});
