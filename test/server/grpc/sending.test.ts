import { createHash } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { LIMITS } from '../../../src/model/limits.ts';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { timeOf } from '../../../src/protocol/grpc/values.ts';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { COMMIT, grpcProducer, HALF, ROLLBACK } from '../../support/grpc-producer.ts';

const { Code, Encoding, MessageType } = v2;
const topic = 'orders';
const SOON = { transactionFirstCheckMs: 1, transactionCheckIntervalMs: 50 };
const delayed = (delayMs: number) => ({ deliveryTimestamp: timeOf(Date.now() + delayMs) });

async function stage(options = {}) {
  const broker = await testBroker(options);
  return { broker, ...rigOn(broker.address) };
}

function rigOn(address: string) {
  const clients = clientsOf(address);
  const { admin } = clients;
  return {
    ...clients,
    grpc: grpcProducer(address),
    find: async (key: string) =>
      (await admin.findMessages({ topic, key })).sort((a, b) => Number(a.position - b.position)),
    storedCount: async () => (await admin.listTopics()).find(({ name }) => name === topic)?.stored ?? 0,
  };
}

describe('a message group', () => {
  test('has the queue and the lane of our producer’s key, and a resize starts no funnel', async () => {
    const { admin, grpc, producer, consume } = await stage();
    await admin.createTopic(topic, { queues: 3 });
    const keys = ['a', 'b', 'c', 'order-17', '订单', 'polygenelubricants'];
    for (const queues of [3, 7]) {
      await admin.resizeTopic(topic, queues);
      for (const key of keys) {
        const { offset } = await grpc.send(`${queues} gRPC`, { messageGroup: key });
        expect((await producer.send({ topic, key, body: `${queues} ours` })).offset).toBe(Number(offset) + 1);
      }
    }
    expect((await admin.describeTopic(topic)).resize?.funnelQueues).toBeUndefined();

    const lanes: Record<string, string[]> = {};
    const { bodies } = await consume({ group: 'g', topic, ordering: 'queue' }, ({ lane, body }) =>
      (lanes[lane] ??= []).push(body.toString()),
    );
    await expect.poll(() => bodies.length).toBe(24);
    expect(Object.values(lanes)).toEqual(keys.map(() => ['3 gRPC', '3 ours', '7 gRPC', '7 ours']));
  });

  test('may come from the topic’s keyProperty', async () => {
    const { admin, grpc, producer, find } = await stage();
    await admin.createTopic(topic, { queues: 16, keyProperty: 'account' });
    for (const body of ['1', '2', '3']) await grpc.send(body, {}, { account: 'a' });
    const { queue } = await producer.send({ topic, key: 'a', body: '4' });
    expect((await find('a')).map((found) => [found.key, found.queue])).toEqual(Array(4).fill(['a', queue]));
  });

  test('keeps the order of calls that were not awaited, from the one that creates the topic on', async () => {
    const { grpc, find } = await stage();
    const bodies = Array.from({ length: 50 }, (_, n) => String(n));
    await Promise.all(bodies.map((body) => grpc.send(body, { messageGroup: 'a' })));
    expect((await find('a')).map(({ body }) => body.toString())).toEqual(bodies);
  });
});

test('a remoting client finds every field, and a gzip body as it was', async () => {
  const { grpc, find } = await stage();
  const system = {
    messageId: '01AB',
    messageGroup: 'a',
    tag: 'paid',
    keys: ['k1', 'k2'],
    traceContext: '00-trace',
    bornTimestamp: timeOf(1_700_000_000_123),
    bodyEncoding: Encoding.GZIP,
  };
  const notes = { __ONLY_GROUP: 'g', __ORIGIN: '1@1', RETRY_TOPIC: 'other' };
  await grpc.send(gzipSync('你好'), system, { region: '华东', ...notes });
  const [found] = await find('k2');
  expect(found).toMatchObject({ id: '01AB', key: 'a', tag: 'paid', bornAt: new Date(1_700_000_000_123) });
  expect(found!.body.toString()).toBe('你好');
  expect(found!.properties).toEqual({ region: '华东', KEYS: 'k1 k2', TRACE_CONTEXT: '00-trace' });
});

test('a bad message is refused with its own code, and so is all that came with it', async () => {
  const { admin, grpc, storedCount } = await stage();
  const { message } = grpc;
  const gzip = { bodyEncoding: Encoding.GZIP };
  const reserved = '__SHARDINGKEY SHARDING_KEY TAGS UNIQ_KEY KEYS DELAY TIMER_DELIVER_MS TRAN_MSG'.split(' ');
  const cases: [v2.IMessage, v2.Code, RegExp?][] = [
    [message('x', { liteTopic: 'l' }), Code.NOT_IMPLEMENTED, /lite topics/],
    [message('x', { messageType: MessageType.PRIORITY, priority: 0 }), Code.NOT_IMPLEMENTED, /priorities/],
    [message('x', { messageType: 99 as never }), Code.NOT_IMPLEMENTED],
    [message('x', { ...HALF, ...delayed(9000) }), Code.NOT_IMPLEMENTED, /cannot be delayed/],
    [message('x', { messageType: MessageType.FIFO }), Code.ILLEGAL_MESSAGE_GROUP],
    [message('x', { messageGroup: 'é'.repeat(513) }), Code.ILLEGAL_MESSAGE_GROUP],
    [message('x', { messageType: MessageType.DELAY }), Code.ILLEGAL_DELIVERY_TIME],
    [message('x', delayed(367 * 86_400_000)), Code.ILLEGAL_DELIVERY_TIME],
    [message('x', { messageId: '' }), Code.ILLEGAL_MESSAGE_ID],
    [message('x', { tag: 't\u0002DELAY\u00011' }), Code.ILLEGAL_MESSAGE_TAG],
    [message('x', { keys: ['k\u0002DELAY\u00011'] }), Code.ILLEGAL_MESSAGE_KEY],
    [message('x', {}, { a: 'b\u0002DELAY\u00011' }), Code.ILLEGAL_MESSAGE_PROPERTY_KEY],
    ...reserved.map(
      (name) => [message('x', {}, { [name]: '1' }), Code.ILLEGAL_MESSAGE_PROPERTY_KEY] as never,
    ),
    [message('x', {}, { a: 'x'.repeat(70_000) }), Code.MESSAGE_PROPERTIES_TOO_LARGE],
    [message(''), Code.MESSAGE_BODY_EMPTY],
    [message(Buffer.alloc(LIMITS.bodyBytes + 1)), Code.MESSAGE_BODY_TOO_LARGE],
    [message(gzipSync(Buffer.alloc(LIMITS.bodyBytes + 1)), gzip), Code.MESSAGE_BODY_TOO_LARGE],
    [message('x', gzip), Code.MESSAGE_CORRUPTED],
    [{ ...message('x'), topic: { name: 'other' } }, Code.ILLEGAL_TOPIC],
  ];
  for (const [bad, code, text = /./] of cases) {
    const { status, entries } = await grpc.sendAll(message('good'), bad);
    expect(status).toMatchObject({ code, message: expect.stringMatching(text) });
    expect(entries.filter((entry) => entry.status!.code !== code)).toEqual([]);
  }
  const largest = message(gzipSync(Buffer.alloc(LIMITS.bodyBytes)), gzip);
  expect((await grpc.sendAll(largest, largest, largest)).status!.code).toBe(Code.PAYLOAD_TOO_LARGE);
  expect((await grpc.sendAll()).status!.code).toBe(Code.BAD_REQUEST);
  expect(await admin.listTopics()).toEqual([]);
  await grpc.sendOne(largest);
  expect(await storedCount()).toBe(1);
});

describe('a send that is repeated', () => {
  test('gets its first answer, is stored once and is counted, through a SIGKILL', async () => {
    const broker = await testBrokerProcess();
    const { admin, grpc, storedCount } = rigOn(broker.address);
    const messages = [{ messageGroup: 'a' }, { messageGroup: 'a' }, {}, delayed(60_000), HALF].map((system) =>
      grpc.message('x', system),
    );
    const first = await grpc.sendAll(...messages);
    expect(await grpc.sendAll(...messages)).toEqual(first);
    await broker.restart();
    const again = grpcProducer(broker.address);
    expect(await again.sendAll(...messages)).toEqual(first);

    expect(await storedCount()).toBe(3);
    const described = await admin.describeTopic(topic);
    expect(described).toMatchObject({ delayed: 1, transactions: { open: 1 }, repeatedSends: 5 });
    expect((await again.recall(first.entries[3]!)).status!.code).toBe(Code.OK);
    expect(await again.end(first.entries[4]!, COMMIT)).toBe(Code.OK);
  });

  test('is known from a checkpoint, and is answered though the topic takes no more', async () => {
    const { broker, admin, grpc, producer } = await stage({ segmentBytes: 16_384 });
    const message = grpc.message('x', { messageGroup: 'a' });
    await grpc.send('before', { messageGroup: 'a' });
    const first = await grpc.sendOne(message);
    for (let n = 0; n < 4; n++) await producer.send({ topic: 'other', body: 'x'.repeat(20_000) });
    await admin.configureTopic(topic, { permission: 'read-only' });
    await broker.restart();
    const again = grpcProducer(broker.address);
    expect(await again.sendOne(message)).toEqual(first);
    await expect(again.send('new')).rejects.toThrow(/40300.*read-only/);
  });

  test('beside new messages, or twice in a request, leaves those to be stored once', async () => {
    const { grpc, find } = await stage();
    const [one, two, three] = ['1', '2', '3'].map((body) => grpc.message(body, { messageGroup: 'a' }));
    await grpc.sendOne(one!);
    const { entries } = await grpc.sendAll(two!, one!, three!, two!);
    expect(entries.map(({ offset }) => Number(offset))).toEqual([1, 0, 2, 1]);
    expect((await find('a')).map(({ body }) => body.toString())).toEqual(['1', '2', '3']);
  });

  test('is not another message under the same id, nor one for a topic that was made again', async () => {
    const { admin, grpc, storedCount } = await stage();
    await grpc.send('1', { messageId: 'id', messageGroup: 'a' });
    await grpc.send('2', { messageId: 'id', messageGroup: 'a' });
    await grpc.send('1', { messageId: 'id', messageGroup: 'b' });
    expect(await storedCount()).toBe(3);
    await admin.deleteTopic(topic);
    await grpc.send('1', { messageId: 'id', messageGroup: 'a' });
    expect(await storedCount()).toBe(1);
  });
});

test('a delayed message arrives unless it is recalled, and a recall says which', async () => {
  const { grpc, consume } = await stage();
  expect((await grpc.send('past', delayed(-1000))).recallHandle).toBe('');
  const recalled = await grpc.send('recalled', delayed(60_000));
  const kept = await grpc.send('kept', delayed(500));
  for (let count = 0; count < 2; count++)
    expect(await grpc.recall(recalled)).toMatchObject({
      status: { code: Code.OK },
      messageId: recalled.messageId,
    });
  const { bodies } = await consume({ group: 'g', topic });
  await expect.poll(() => bodies.toSorted()).toEqual(['kept', 'past']);
  expect((await grpc.recall(kept)).status!.code).toBe(Code.NOT_FOUND);
  expect((await grpc.recall({ recallHandle: 'nonsense' })).status!.code).toBe(Code.BAD_REQUEST);
});

describe('a transaction', () => {
  test('takes its place at the commit, and the first decision wins', async () => {
    const { grpc, consume } = await stage();
    const half = { ...HALF, messageGroup: 'a' };
    const [committed, rolledBack] = [
      await grpc.send('committed', half),
      await grpc.send('rolled back', half),
    ];
    await grpc.send('before', { messageGroup: 'a' });
    const wrongSecret = committed.transactionId!.replace(/\d+$/, '1');
    for (const transactionId of ['', wrongSecret, `other${committed.transactionId}`])
      expect(await grpc.end({ transactionId }, ROLLBACK)).toBe(Code.INVALID_TRANSACTION_ID);
    expect([await grpc.end(committed, COMMIT), await grpc.end(committed, COMMIT)]).toEqual([
      Code.OK,
      Code.OK,
    ]);
    expect(await grpc.end(rolledBack, ROLLBACK)).toBe(Code.OK);
    expect(await grpc.end(rolledBack, COMMIT)).toBe(Code.BAD_REQUEST);
    await grpc.send('after', { messageGroup: 'a' });
    const { bodies } = await consume({ group: 'g', topic });
    await expect.poll(() => bodies).toEqual(['before', 'committed', 'after']);
  });

  test('is asked about, after a restart too, until a producer of its topic knows', async () => {
    const { broker, admin } = await stage(SOON);
    const resource = { name: topic, resourceNamespace: 'staging' };
    const system = { ...HALF, messageId: '01AB', tag: 'paid', keys: ['k'], traceContext: '00-trace' };
    await grpcProducer(broker.address, { topic: resource }).send('x', system, { region: 'east' });
    await broker.restart();

    const other = grpcProducer(broker.address, { topic: resource });
    const nextCheck = await other.listen();
    const check = await nextCheck();
    const bodyDigest = { checksum: createHash('md5').update('x').digest('hex').toUpperCase() };
    expect(check.message).toMatchObject({ topic: resource, systemProperties: { ...system, bodyDigest } });
    expect(check.message!.userProperties).toEqual({ region: 'east' });
    expect(await other.end(check, 0)).toBe(Code.OK);
    expect(await other.end(await nextCheck(), COMMIT)).toBe(Code.OK);
    await expect
      .poll(async () => (await admin.listTopics())[0])
      .toMatchObject({ name: 'staging%orders', stored: 1 });
  });

  test('is asked of its sender, whose settings need not name the topic', async () => {
    const { grpc } = await stage(SOON);
    const nextCheck = await grpc.listen([]);
    await grpc.send('patient', { ...HALF, orphanedTransactionRecoveryDuration: timeOf(60_000) });
    const { transactionId } = await grpc.send('x', HALF);
    expect([(await nextCheck()).transactionId, (await nextCheck()).transactionId]).toEqual([
      transactionId,
      transactionId,
    ]);
  });

  test('starts no funnel when it commits after a resize', async () => {
    const { admin, grpc, storedCount } = await stage();
    const halves = [await grpc.send('x', HALF), await grpc.send('x', { ...HALF, messageGroup: 'a' })];
    await admin.resizeTopic(topic, 5);
    for (const half of halves) await grpc.end(half, COMMIT);
    await expect.poll(storedCount).toBe(2);
    expect((await admin.describeTopic(topic)).resize?.funnelQueues).toBeUndefined();
  });
});
