import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { Producer } from '../../../src/index.ts';
import { OrderMqError } from '../../../src/model/errors.ts';
import { LIMITS, MIB } from '../../../src/model/limits.ts';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { decodeDelivery } from '../../../src/protocol/remoting/delivery.ts';
import { FrameReader } from '../../../src/protocol/remoting/frame.ts';
import { dispatch } from '../../../src/server/remoting/dispatch.ts';
import { Exchange } from '../../../src/server/remoting/exchange.ts';
import { LISTENER_LIMITS, PEER_LIMITS } from '../../../src/server/remoting/limits.ts';
import { Listener } from '../../../src/server/remoting/listener.ts';
import { testBroker } from '../../support/broker.ts';
import { encodeDrafts } from '../../support/drafts.ts';
import { frameOf, rawClient } from '../../support/raw-client.ts';

const [PING, WORK] = [1, 2];

/** The real listener, peers and dispatch, around a handler of the test's own, with a clock that it sets. */
async function listening(limits = {}, handlers = {}, log?: Promise<void>) {
  const clock = { nowMs: 0, steadyMs: () => clock.nowMs, wallMs: () => clock.nowMs };
  const node = { logger: { debug() {} }, servingShard: () => ({}), clearToReply: () => log } as never;
  const operations = Object.fromEntries(
    Object.entries({ [PING]: () => ({}), ...handlers }).map(([code, run]) => [code, { rights() {}, run }]),
  );
  const reasons: string[] = [];
  const listener = new Listener(
    {
      clock,
      advertise: undefined,
      limits: { ...LISTENER_LIMITS, ...limits },
      onRequest: (request, peer) => dispatch(operations, new Exchange(request, peer, node)),
      onClose: (_, error) => {
        if (error) reasons.push((error as Error).message);
      },
    },
    ({ message }) => reasons.push(message),
  );
  const address = await listener.listen({ host: '127.0.0.1', port: 0 });
  onTestFinished(() => listener.close(Promise.resolve()));
  const bystander = rawClient(address);
  /** Several round trips of another client: time enough for the broker to do all that it is going to. */
  const settle = async () => {
    for (let count = 0; count < 20; count++) await bystander.ask(PING);
  };
  return { clock, reasons, settle, connect: () => rawClient(address) };
}

const repeated = (frame, count) => Buffer.concat(Array(count).fill(frame));
const written = ({ socket }, bytes) => new Promise((resolve) => socket.write(bytes, resolve));

test('half frames share a budget, and the oldest gives way', async () => {
  const { connect, settle, reasons } = await listening({ halfFrameBytes: 250_000 });
  const frame = frameOf(PING, {}, Buffer.alloc(200_000));
  const clients = [connect(), connect(), connect()];
  for (const client of clients) {
    await written(client, frame.subarray(0, 100_000));
    await settle();
  }
  await clients[0].closed;
  expect(reasons).toEqual([expect.stringMatching(/unfinished frames of all clients exceed 250000/)]);
  clients[1].socket.destroy();
  await settle();
  await written(clients[2], frame.subarray(100_000));
  expect((await clients[2].ask(PING)).code).toBe(0);
});

test('a frame has a deadline, which neither trickling nor other frames stretch or shorten', async () => {
  const { connect, settle, clock, reasons } = await listening();
  const frame = frameOf(PING);
  const [trickler, steady, idle] = [connect(), connect(), connect()];
  await Promise.all([trickler, steady].map((client) => written(client, frame.subarray(0, 9))));
  await settle();
  clock.nowMs = 59_000;
  await written(trickler, frame.subarray(9, 10));
  await written(steady, Buffer.concat([frame.subarray(9), frame.subarray(0, 9)]));
  await settle();
  clock.nowMs = 61_000;
  await trickler.closed;
  await written(steady, frame.subarray(9));
  await Promise.all([steady.ask(PING), idle.ask(PING)]);
  expect(reasons).toEqual(['It had unfinished frames for over 60000 ms']);
});

test('the bytes after a large frame do not keep its memory', () => {
  const reader = new FrameReader();
  reader.push(Buffer.concat([frameOf(PING, {}, Buffer.alloc(MIB)), frameOf(PING, {}, 'small')]));
  reader.next();
  expect(reader.next()!.body.buffer.byteLength).toBeLessThan(MIB);
});

const MEGABYTE = { body: Buffer.alloc(MIB) };

test.for([
  ['at once', () => MEGABYTE],
  ['later', () => nextTurn(MEGABYTE)],
  ['once the log is durable', ({ shard }) => shard && MEGABYTE],
] as const)(
  'a client that does not read replies, made %s, is not heard until it does',
  async ([, handle]) => {
    let handledCount = 0;
    let makeDurable;
    const log = new Promise<void>((resolve) => (makeDurable = resolve));
    const { connect, settle } = await listening(
      {},
      { [WORK]: (exchange) => (handledCount++, handle(exchange)) },
      log,
    );
    const client = connect();
    client.socket.pause();
    await written(client, repeated(frameOf(WORK), 120));
    await settle();
    // Beside the limits, the kernel's buffers take a few.
    expect(handledCount).toBeGreaterThan(15);
    expect(handledCount).toBeLessThan(100);

    makeDurable();
    client.socket.removeAllListeners('data').resume();
    await expect.poll(() => handledCount).toBe(120);
  },
);

test('clients that do not read share a budget', async () => {
  const { connect, settle, reasons } = await listening({ unsentBytes: 30 * MIB }, { [WORK]: () => MEGABYTE });
  for (const client of [connect(), connect(), connect()]) {
    client.socket.pause();
    await written(client, repeated(frameOf(WORK), 50));
  }
  await expect.poll(() => reasons[0]).toMatch(/unread replies of all clients exceed/);
  await settle();
});

test('waiting requests share a budget, bodies included, and the largest share gives way', async () => {
  const { connect, settle, reasons } = await listening(
    { heldBytes: MIB },
    { [RequestCode.pull]: () => new Promise(() => {}) },
  );
  const [modest, greedy] = [connect(), connect()];
  await written(modest, repeated(frameOf(RequestCode.pull), 100));
  await settle();
  greedy.socket.write(repeated(frameOf(RequestCode.pull, {}, Buffer.alloc(300_000)), 4));
  await greedy.closed;
  await modest.ask(PING);
  await expect.poll(() => reasons).toEqual([expect.stringMatching(/waiting requests of all clients exceed/)]);
});

test('a burst of slow requests lets another client in', async () => {
  let handledCount = 0;
  const slow = () => {
    for (const endMs = performance.now() + PEER_LIMITS.turnMs; performance.now() <= endMs;);
    return { fields: { count: ++handledCount } };
  };
  const { connect } = await listening({}, { [WORK]: slow });
  const [busy, other] = [connect(), connect()];
  await other.ask(PING);
  busy.socket.write(repeated(frameOf(WORK), 200));
  await once(busy.socket, 'data');
  expect(Number((await other.ask(WORK)).fields.count)).toBeLessThan(20);
});

test('a connection past the limit is dropped', async () => {
  const { connect, settle, reasons } = await listening({ connections: 1 });
  await settle();
  await connect().closed;
  expect(reasons).toEqual(['There are already 1 connections']);
});

test('at the limit of connections, the one that has long been silent gives way', async () => {
  const { connect, settle, clock, reasons } = await listening({ connections: 2 });
  const leaked = connect();
  await leaked.ask(PING);
  clock.nowMs = 120_000;
  await settle();

  expect(await connect().ask(PING)).toMatchObject({ code: 0 });
  await leaked.closed;
  await settle();
  expect(reasons).toEqual([expect.stringContaining('silent the longest')]);
});

test('more held pulls than may run at once are all answered by one message', async () => {
  const { address } = await testBroker();
  await using producer = new Producer({ nameServer: address });
  const { queue } = await producer.send({ topic: 't', key: 'k', body: 'first' });
  const { ask } = rawClient(address);
  const pull = { ...queue, consumerGroup: 'g', queueOffset: 1, sysFlag: 6, suspendTimeoutMillis: 60_000 };
  const pulls = Array.from({ length: 500 }, () => ask(RequestCode.pull, pull));
  await ask(RequestCode.clusterInfo);
  await producer.send({ topic: 't', key: 'k', body: 'second' });
  expect((await Promise.all(pulls)).filter(({ body }) => body.includes('second'))).toHaveLength(500);
});

test('a body that would become too many objects is refused before it does', async () => {
  const { ask } = rawClient((await testBroker()).address);
  for (const code of [
    CALL_CODES.listTopics,
    RequestCode.fetchLanes,
    RequestCode.heartbeat,
    RequestCode.lock,
  ]) {
    expect((await ask(code, {}, Buffer.alloc(MIB, '['))).remark).toMatch(/at most 32 levels/);
    expect((await ask(code, {}, Array(LIMITS.jsonValues).fill(0))).remark).toMatch(/at most 131072 values/);
  }
  expect((await ask(CALL_CODES.listTopics, {}, { text: `\\"${'[,'.repeat(200_000)}` })).code).toBe(0);

  await ask(CALL_CODES.createTopic, {}, { topic: 't', queues: LIMITS.queuesPerTopic });
  const mqSet = Array.from({ length: LIMITS.queuesPerTopic }, (_, queueId) => ({
    topic: 't',
    brokerName: 'broker-a',
    queueId,
  }));
  const { body } = await ask(RequestCode.lock, {}, { consumerGroup: 'g', clientId: 'c', mqSet });
  expect(JSON.parse(body.toString()).lockOKMQSet).toHaveLength(LIMITS.queuesPerTopic);

  await ask(CALL_CODES.openProducer, {}, { producerId: 'p', epoch: 1 });
  const batch = {
    topic: 't',
    producerId: 'p',
    epoch: 1,
    sequence: 1,
    confirmed: 0,
    queueCount: mqSet.length,
  };
  const message = { queueId: 0, routedByKey: false, bornAtMs: 0, body: 'x', properties: '' };
  const drafts = encodeDrafts('t', Array(10_000).fill(message));
  expect((await ask(RequestCode.sendSequenced, batch, drafts)).remark).toMatch(/at most 1024 messages/);
});

test('keys that swell in JSON cannot make a delivery too large to send', async () => {
  const { address } = await testBroker();
  await using producer = new Producer({ nameServer: address });
  const keys = Array.from({ length: 2500 }, (_, index) => String(index).padEnd(LIMITS.keyBytes, '\u0003'));
  await Promise.all(keys.map((key) => producer.send({ topic: 't', key, body: 'x' })));
  const { ask } = rawClient(address);
  const member = { group: 'g', topic: 't', member: 'm' };
  const retry = { delayMs: 0, maxDelayMs: 0, onExhausted: 'park' };
  await ask(
    CALL_CODES.joinGroup,
    {},
    { ...member, ordering: 'key', tags: '*', from: 'first', leaseMs: 60_000, retry },
  );
  const credit = { maxMessages: LIMITS.readMessages, maxBytes: LIMITS.readBytes, maxRun: 1, waitMs: 30_000 };
  const { remark, body } = await ask(
    RequestCode.fetchLanes,
    {},
    { ...member, ...credit, fetchId: 1, receivedEpoch: 0 },
  );
  expect(remark).toBeUndefined();
  expect(decodeDelivery(body).runs.length).toBeGreaterThan(900);
});

test('a broker whose storage has failed tells its clients to try again', async () => {
  const failing = () => Promise.reject(new OrderMqError('STORAGE_FAILED', 'EIO'));
  const { connect } = await listening({}, { [WORK]: failing });
  expect((await connect().ask(WORK)).fields).toEqual({ errorCode: 'UNAVAILABLE', retryable: 'true' });
});
