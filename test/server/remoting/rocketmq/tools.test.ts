// What RocketMQ's tools cannot be made to show. test/system/interop/mqadmin.test.ts runs the tools themselves.
import { expect, test } from 'vitest';
import { decodeRecords } from '../../../../src/protocol/message/record-list.ts';
import { RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { EMPTY_BODY, type Frame, FrameFlag, FrameReader } from '../../../../src/protocol/remoting/frame.ts';
import { decodeDialect } from '../../../../src/protocol/remoting/json-dialect.ts';
import { signatureOf } from '../../../../src/protocol/remoting/signature.ts';
import { testBroker } from '../../../support/broker.ts';
import { clientsOf } from '../../../support/clients.ts';
import { frameOf, rawClient } from '../../../support/raw-client.ts';
import { credentialsOf, guardedBroker } from '../../security/setup.ts';

const topic = 'orders';

async function stage() {
  const broker = await testBroker();
  const clients = clientsOf(broker.address);
  await clients.admin.createTopic(topic, { queues: 1 });
  const tool = rawClient(broker.address);
  const read = async (code, fields = {}): Promise<any> => decodeDialect((await tool.ask(code, fields)).body);
  const send = (body, tag?) => clients.producer.send({ topic, key: body, body, tag });
  const groupNames = async () => (await clients.admin.listGroups()).map(({ name }) => name);
  return { broker, ...clients, tool, read, send, groupNames };
}

/** A stock member of `billing`, and the broker's requests that want its answer. */
async function stockMember(client) {
  const [reader, asked] = [new FrameReader(), [] as Frame[]];
  client.socket.on('data', (chunk) => {
    reader.push(chunk);
    for (let frame = reader.next(); frame; frame = reader.next()) if (frame.flag === 0) asked.push(frame);
  });
  const consumerDataSet = [{ groupName: 'billing', subscriptionDataSet: [{ topic, subString: '*' }] }];
  await client.ask(RequestCode.heartbeat, {}, { clientID: 'java', consumerDataSet });
  const answer = (body) =>
    client.socket.write(frameOf(0, {}, body, { opaque: asked.at(-1)!.opaque, flag: FrameFlag.response }));
  return { asked, answer };
}

test('a created group outlasts a restart and its last topic, until it is deleted', async () => {
  const { broker, admin, tool, groupNames } = await stage();
  await tool.ask(RequestCode.updateGroup, {}, { groupName: 'billing' });
  await admin.resetGroup({ group: 'billing', topic, to: 'first' });
  await admin.deleteTopic(topic);
  await broker.restart();
  expect(await admin.listGroups()).toEqual([{ name: 'billing', topics: [], members: 0, lag: 0 }]);
  await admin.deleteGroup('billing');
  await broker.restart();
  expect(await groupNames()).toEqual([]);
});

test.for([
  { consumeEnable: false },
  { retryQueueNums: 2 },
  { groupRetryPolicy: { type: 'EXPONENTIAL' } },
  { attributes: { '+lite.bind.topic': topic } },
  { aFutureSetting: 1 },
])('a group with %o is refused by name, with all of its batch', async (setting) => {
  const { tool, groupNames } = await stage();
  const groupConfigList = [{ groupName: 'sound' }, { groupName: 'billing', ...setting }];
  const { code, remark } = await tool.ask(RequestCode.updateGroups, {}, { groupConfigList });
  expect([code, remark]).toEqual([
    ResponseCode.unsupported,
    expect.stringContaining(Object.keys(setting)[0]!),
  ]);
  expect(await groupNames()).toEqual([]);
});

test('retryMaxTimes sets the policy of gRPC consumers, but only where it differs from what is shown', async () => {
  const { tool, admin, read } = await stage();
  const update = async (retryMaxTimes) => {
    await tool.ask(RequestCode.updateGroup, {}, { groupName: 'billing', retryMaxTimes });
    return (await admin.describeGroup('billing')).retry;
  };
  expect(await update(16)).toBeUndefined();
  await admin.configureGroup('billing', { retry: { maxAttempts: 5, delayMs: 7 } });
  expect(await update(16)).toMatchObject({ maxAttempts: 5, onExhausted: 'park' });

  expect(await update(3)).toMatchObject({ maxAttempts: 4, onExhausted: 'dead-letter', delayMs: 7 });
  expect(await read(RequestCode.groupConfig, { group: 'billing' })).toMatchObject({ retryMaxTimes: 3 });
  expect(await update(16)).toMatchObject({ maxAttempts: 17 });
});

test.for([
  [{ perm: 7 }, 'perm=7'],
  [{ readQueueNums: 3 }, 'readQueueNums=3'],
  [{ topicSysFlag: 1 }, 'topicSysFlag=1'],
  [{ attributes: '+message.type=LITE' }, 'message.type=LITE'],
] as const)('a topic with %o is refused by name, and not changed', async ([fields, name]) => {
  const { tool, admin } = await stage();
  const { remark } = await tool.ask(RequestCode.updateTopic, {
    topic,
    writeQueueNums: 2,
    perm: 4,
    ...fields,
  });
  expect(remark).toContain(name);
  expect(await admin.describeTopic(topic)).toMatchObject({ permission: 'read-write', queues: [{}] });
});

test('a batch of topics that is refused on the way says how far it came', async () => {
  const { tool } = await stage();
  const topicConfigList = [1, 0].map((n) => ({ topicName: `t${n}`, readQueueNums: n, writeQueueNums: n }));
  const { remark } = await tool.ask(RequestCode.updateTopics, {}, { topicConfigList });
  expect(remark).toContain('Stopped at "t0", with 1 of 2 done');
});

test('a route is not said to be deleted while its topic exists', async () => {
  const { tool } = await stage();
  expect((await tool.ask(RequestCode.deleteTopicInNameServer, { topic })).remark).toContain(
    'keeps its route',
  );
});

test("a tool's heartbeat and pulls leave no trace", async () => {
  const { tool, read, send, admin, groupNames } = await stage();
  await Promise.all([send('1', 'a'), send('2', 'b'), send('3', 'a')]);
  const consumerGroup = 'TOOLS_CONSUMER';
  const consumerDataSet = [{ groupName: consumerGroup, consumeType: 'CONSUME_ACTIVELY' }];
  await tool.ask(RequestCode.heartbeat, {}, { clientID: 'tool', consumerDataSet });
  expect(await read(RequestCode.members, { consumerGroup })).toEqual({ consumerIdList: ['tool'] });
  const pull = async (queueOffset, subscription) => {
    const request = { consumerGroup, topic, queueId: 0, queueOffset, sysFlag: 4, subscription };
    const { code, fields, body } = await tool.ask(RequestCode.pull, request);
    return [code, fields.nextBeginOffset, ...decodeRecords(body).map((record) => record.body.toString())];
  };
  expect(await pull(0, 'a')).toEqual([ResponseCode.success, '3', '1', '3']);
  expect(await pull(0, 'c')).toEqual([ResponseCode.nothingMatched, '3']);
  expect(await pull(3, '*')).toEqual([ResponseCode.noNewMessage, '3']);
  expect(await pull(9, '*')).toEqual([ResponseCode.offsetMoved, '3']);
  expect(await groupNames()).toEqual([]);
  await admin.configureTopic(topic, { permission: 'write-only' });
  expect((await pull(0, '*'))[0]).toBe(ResponseCode.noPermission);
});

test.for(['key', 'queue'] as const)(
  'progress by %s shows what is in flight, and the rate',
  async (ordering) => {
    const { read, send, consume } = await stage();
    await Promise.all([send('1'), send('2')]);
    let finish;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    await consume({ topic, group: 'billing', ordering }, () => finished);
    const progress = () => read(RequestCode.groupProgress, { consumerGroup: 'billing' });
    const offsets = async () => Object.values((await progress()).offsetTable);
    await expect
      .poll(offsets)
      .toMatchObject([{ brokerOffset: 2, pullOffset: 2, consumerOffset: 0 }])
      .finally(finish);
    await expect.poll(offsets).toMatchObject([{ pullOffset: 2, consumerOffset: 2 }]);
    expect((await progress()).consumeTps).toBeGreaterThan(0);
  },
);

test('messages that are handed back are counted, and what is not measured is refused', async () => {
  const { broker, tool, read, send } = await stage();
  const { position } = await send('1');
  await stockMember(rawClient(broker.address));
  await tool.ask(RequestCode.sendBack, { group: 'billing', offset: position, delayLevel: -1 });
  expect((await read(RequestCode.topicOffsets, { topic })).topicPutTps).toBeGreaterThan(0);
  const rates = { statsName: 'SNDBCK_PUT_NUMS', statsKey: 'orders@billing' };
  expect(await read(RequestCode.rates, rates)).toMatchObject({ statsHour: { sum: 1 } });
  const { remark } = await tool.ask(RequestCode.rates, { ...rates, statsName: 'GROUP_GET_LATENCY' });
  expect(remark).toBe('ordermq does not measure "GROUP_GET_LATENCY"');
});

test("a relayed request has none of the asker's credentials, and its answer is bounded", async () => {
  const { as, address } = await guardedBroker({});
  const [tool, client] = [as('root'), rawClient(address, credentialsOf('root'))];
  const member = await stockMember(client);
  const askStatus = async (respond) => {
    const before = member.asked.length;
    const reply = tool.ask(RequestCode.consumerStatus, { consumerGroup: 'billing', clientId: 'java' });
    await expect.poll(() => member.asked.length).toBe(before + 1);
    respond();
    return reply;
  };
  expect((await askStatus(() => member.answer({ jstack: 'main' }))).body.toString()).toBe(
    '{"jstack":"main"}',
  );
  expect(member.asked[0]!.fields).toEqual({
    consumerGroup: 'billing',
    clientId: 'java',
    jstackEnable: 'false',
  });
  expect((await askStatus(() => member.answer(Buffer.alloc(3 * 2 ** 20)))).fields.errorCode).toBe(
    'LIMIT_EXCEEDED',
  );
  expect((await askStatus(() => client.socket.destroy())).remark).toContain('left without an answer');
});

test('a consumer is directly given only a message of its own topics, and ours none', async () => {
  const { broker, tool, producer, consume, admin } = await stage();
  const member = await stockMember(rawClient(broker.address));
  const { position } = await producer.send({ topic: 'payroll', body: 'secret' });
  const msgId = position.toString(16).padStart(32, '0');
  const give = async (consumerGroup, clientId) =>
    (await tool.ask(RequestCode.consumeDirectly, { consumerGroup, clientId, msgId })).remark;
  expect(await give('billing', 'java')).toContain('does not consume the topic');
  expect(member.asked).toEqual([]);
  await consume({ topic: 'payroll', group: 'hr' });
  expect(await give('hr', (await admin.describeGroup('hr')).members[0]!.id)).toContain('out of its order');
});

test('the configuration shows no account', async () => {
  const { as } = await guardedBroker({ accountant: {} });
  const text = (await as('root').ask(RequestCode.brokerConfig)).body.toString();
  expect(text).toContain('aclEnable=true\n');
  for (const secret of Object.values(credentialsOf('accountant'))) expect(text).not.toContain(secret);
});

test("the cluster's route is every account's, and tells nothing of a hidden topic of that name", async () => {
  const { as } = await guardedBroker({ nobody: {} });
  const route = async () => (await as('nobody').ask(RequestCode.route, { topic: 'DefaultCluster' })).body;
  const before = await route();
  expect(decodeDialect(before)).toMatchObject({ brokerDatas: [{ brokerName: 'broker-a' }], queueDatas: [] });
  await as('root').admin.createTopic('DefaultCluster');
  expect(await route()).toEqual(before);
});

test('only Java up to 4.9.3 may leave the kind of a lookup unsigned', async () => {
  const { as, address } = await guardedBroker({});
  const { id } = await as('root').producer.send({ topic, body: 'wanted' });
  const fields = { AccessKey: 'root', topic, key: id };
  const Signature = signatureOf(fields, EMPTY_BODY, credentialsOf('root').secretKey);
  const codeFor = async (version) => {
    const client = rawClient(address, undefined, { language: 'JAVA', version });
    return (await client.ask(RequestCode.findByKey, { ...fields, Signature, _UNIQUE_KEY_QUERY: true })).code;
  };
  expect([await codeFor(399), await codeFor(401)]).toEqual([ResponseCode.success, ResponseCode.noPermission]);
});
