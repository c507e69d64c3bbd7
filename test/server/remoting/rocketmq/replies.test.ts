import { expect, onTestFinished, test, vi } from 'vitest';
import { encodeProperties } from '../../../../src/protocol/message/properties.ts';
import { decodeRecords } from '../../../../src/protocol/message/record-list.ts';
import { RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { type Frame, FrameFlag, FrameReader } from '../../../../src/protocol/remoting/frame.ts';
import { testBroker } from '../../../support/broker.ts';
import { frameOf, rawClient } from '../../../support/raw-client.ts';
import { credentialsOf, guardedBroker } from '../../security/setup.ts';

const REPLY_TOPIC = 'DefaultCluster_REPLY_TOPIC';

/** A producer that collects the replies that it is given, and answers each with `code`, if there is one. */
async function requester(address, { code, credentials }: Record<string, any>) {
  const client = rawClient(address, credentials);
  const replies: Frame[] = [];
  const reader = new FrameReader();
  client.socket.on('data', (chunk) => {
    reader.push(chunk);
    for (let frame = reader.next(); frame; frame = reader.next()) {
      if (frame.flag & FrameFlag.response) continue;
      replies.push(frame);
      const header = { opaque: frame.opaque, flag: FrameFlag.response };
      if (code !== undefined) client.socket.write(frameOf(code, {}, undefined, header));
    }
  });
  await client.ask(
    RequestCode.heartbeat,
    {},
    { clientID: 'shop@1', producerDataSet: [{ groupName: 'shop' }] },
  );
  return { ...client, replies };
}

const PROPERTIES = encodeProperties({ REPLY_TO_CLIENT: 'shop@1', CORRELATION_ID: 'c-1' });
const reply = (client, properties = PROPERTIES, body = Buffer.from('42')) =>
  client.ask(RequestCode.replyCompact, { b: REPLY_TOPIC, e: 0, i: properties }, body);

test('a reply under either code reaches its requester, and is not stored', async () => {
  const { address } = await testBroker();
  const [shop, responder] = [await requester(address, { code: 0 }), rawClient(address)];
  const longFields = { topic: REPLY_TOPIC, queueId: 0, properties: PROPERTIES };
  expect((await reply(responder)).code).toBe(ResponseCode.success);
  expect((await responder.ask(RequestCode.reply, longFields, Buffer.from('43'))).code).toBe(0);

  expect(shop.replies.map(({ code, body }) => `${code} ${body.toString()}`)).toEqual(['326 42', '326 43']);
  expect(shop.replies[0].fields).toMatchObject({
    topic: REPLY_TOPIC,
    properties: PROPERTIES,
    storeHost: address,
  });
  expect((await responder.ask(RequestCode.topicList)).body.toString()).not.toContain(REPLY_TOPIC);
});

test('a client may answer its own requests, more of them at once than may run on a connection', async () => {
  const both = await requester((await testBroker()).address, { code: 0 });
  const answers = await Promise.all(Array.from({ length: 100 }, () => reply(both)));
  expect(answers.map(({ code }) => code)).toEqual(Array(100).fill(ResponseCode.success));
});

test('the responder is told why a reply was not delivered', async () => {
  const { address } = await testBroker();
  const responder = rawClient(address);
  expect((await reply(responder)).remark).toMatch(/The requester "shop@1" is not connected/);
  expect((await reply(responder, '')).remark).toMatch(/lacks the property REPLY_TO_CLIENT/);
  expect((await reply(responder, PROPERTIES, Buffer.alloc(5 << 20))).code).toBe(ResponseCode.messageIllegal);

  const leaver = await requester(address, {});
  const unanswered = reply(responder);
  await expect.poll(() => leaver.replies.length).toBe(1);
  leaver.socket.destroy();
  expect((await unanswered).remark).toMatch(/left without an answer/);

  await requester(address, { code: ResponseCode.systemError });
  expect((await reply(responder)).remark).toMatch(/The requester "shop@1" refused the reply/);
});

test('replies that wait for a silent requester are bounded, and time out', async () => {
  const { address } = await testBroker();
  const [silent, responder] = [await requester(address, {}), rawClient(address)];
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const waiting = Array.from({ length: 1024 }, () => reply(responder));
  expect((await reply(responder)).remark).toMatch(/is not keeping up/);

  vi.advanceTimersByTime(10_000);
  vi.useRealTimers();
  for (const { remark } of await Promise.all(waiting)) expect(remark).toMatch(/did not answer in 10000 ms/);
  await expect.poll(() => silent.replies.length).toBe(1024);
});

test('a reply takes the right to write the reply topic, and never goes to a namesake of another account', async () => {
  const writer = { topics: { orders: ['write'] } };
  const { address, as } = await guardedBroker({
    shop: writer,
    other: writer,
    pricing: { topics: { [REPLY_TOPIC]: ['write'] } },
  });
  await requester(address, { code: 0, credentials: credentialsOf('shop') });
  expect((await reply(as('other'))).remark).toContain(
    `lacks the right "write" on the topic "${REPLY_TOPIC}"`,
  );
  expect((await reply(as('pricing'))).code).toBe(ResponseCode.success);
  const ofShard = { topic: 'DefaultCluster-broker-a_REPLY_TOPIC' };
  expect((await as('pricing').ask(RequestCode.route, ofShard)).body.toString()).toContain('"broker-a"');

  const namesake = await requester(address, { code: 0, credentials: credentialsOf('other') });
  expect((await reply(as('pricing'))).remark).toMatch(/Several accounts use the client id "shop@1"/);
  expect(namesake.replies).toEqual([]);
});

test('a stock client reads each message with the cluster and the region, if they fit', async () => {
  const client = rawClient((await testBroker()).address);
  const full = `A\u0001${'a'.repeat(32_765)}`;
  for (const properties of ['', 'A\u0001a', 'A\u0001a\u0002', 'CLUSTER\u0001elsewhere', full])
    await client.ask(RequestCode.send, { topic: 'orders', queueId: 0, properties }, Buffer.from('x'));
  const pull = { consumerGroup: 'billing', topic: 'orders', queueId: 0, queueOffset: 0, sysFlag: 4 };
  const read = async (fields) =>
    decodeRecords((await client.ask(RequestCode.pull, fields)).body).map(({ properties }) => properties);

  const added = { CLUSTER: 'DefaultCluster', MSG_REGION: 'DefaultRegion' };
  expect(await read(pull)).toEqual([
    added,
    { A: 'a', ...added },
    { A: 'a', ...added },
    added,
    { A: full.slice(2) },
  ]);
});

test('the trace topic is made by its first record, even where no other topic is', async () => {
  const topic = 'RMQ_SYS_TRACE_TOPIC';
  const { as } = await guardedBroker({ shop: { topics: { '*': ['write'] } } }, { autoCreateTopics: false });
  const send = (topic) => as('shop').ask(RequestCode.send, { topic, queueId: 0 }, Buffer.from('Pub'));
  expect((await as('shop').ask(RequestCode.route, { topic })).body.toString()).toContain(
    '"writeQueueNums":1',
  );
  expect((await send(topic)).code).toBe(ResponseCode.success);
  expect((await send('orders')).code).toBe(ResponseCode.topicUnknown);
  expect((await as('root').admin.describeTopic(topic)).queues).toMatchObject([{ maxOffset: 1 }]);
});

test('the trace topic may be created beforehand, with any number of queues', async () => {
  const { admin } = (await guardedBroker({})).as('root');
  await admin.createTopic('RMQ_SYS_TRACE_TOPIC', { queues: 3 });
  expect((await admin.describeTopic('RMQ_SYS_TRACE_TOPIC')).queues).toHaveLength(3);
});
