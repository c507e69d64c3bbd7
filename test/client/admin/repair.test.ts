// Repair in bulk and of one letter or key, and what the broker then says of each message.
import { describe, expect, test } from 'vitest';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { replyTo, testProxy } from '../../support/proxy.ts';
import { testShards } from './shards.ts';

const [topic, group] = ['orders', 'billing'];
const orders = { group, topic };
const PARK = { maxAttempts: 1 };
const DIE = { maxAttempts: 1, onExhausted: 'dead-letter' } as const;
const numbered = (count: number, prefix = '') => Array.from({ length: count }, (_, at) => `${prefix}${at}`);
const refuse = ({ key }) => Promise.reject(new Error(Number(key) % 3 === 0 ? 'timeout' : 'declined'));

async function stage(nameServer: string, options = {}) {
  const clients = clientsOf(nameServer);
  const { admin, producer } = clients;
  await admin.createTopic(topic, options);
  /** `a:1` has the key `a`. */
  const send = (bodies: string[], to = topic) =>
    Promise.all(bodies.map((body) => producer.send({ topic: to, key: body.split(':')[0], body })));
  const letDie = async (bodies: string[], to = topic) => {
    await send(bodies, to);
    const consumer = await clients.consume({ group, topic: to, retry: DIE }, refuse);
    await admin.waitUntilDrained({ group, topic: to });
    await consumer.close();
  };
  const park = async (count: number, consumerOptions = {}, handler = refuse) => {
    const consumer = await clients.consume({ ...orders, retry: PARK, ...consumerOptions }, handler);
    await expect.poll(async () => (await admin.listKeyErrors(orders)).parked).toBe(count);
    await consumer.close();
  };
  const drain = async (consumerOptions = {}) => {
    const consumer = await clients.consume({ ...orders, ...consumerOptions });
    await admin.waitUntilDrained({ ...orders, group: consumerOptions.group ?? group });
    await consumer.close();
    return consumer.bodies;
  };
  const outcomes = async (key: string, of = group) =>
    admin.explainMessages({ group: of, topic, messages: await admin.findMessages({ topic, key }) });
  const skip = async (key: string, more = {}) => {
    const { head } = await admin.explainKey({ ...orders, key });
    return admin.skipKey({ ...orders, key, position: head!.position, ...more });
  };
  return { ...clients, send, letDie, park, drain, outcomes, skip };
}

const onOneBroker = async (options = {}) => stage((await testBroker()).address, options);
const onTwoShards = async () => stage((await testShards(['a', 'b'])).nameServer);

async function pagesOf(read: (after?: string) => Promise<{ next?: string }>) {
  const pages = [await read()];
  while (pages.at(-1)!.next) pages.push(await read(pages.at(-1)!.next));
  return pages;
}

describe('keys', () => {
  test('are paged, grouped by error and retried by error, over two shards', async () => {
    const { admin, send, park, drain } = await onTwoShards();
    await send(numbered(30));
    await park(30);
    const pages = await pagesOf((after) => admin.listKeys({ ...orders, limit: 7, after }));
    expect(pages.map(({ length }) => length)).toEqual([7, 7, 7, 7, 2]);
    expect(
      pages
        .flat()
        .map(({ key }) => String(key))
        .sort(),
    ).toEqual(numbered(30).sort());
    expect(await admin.listKeyErrors(orders)).toEqual({
      parked: 30,
      failing: 0,
      errors: [
        { error: 'declined', parked: 20, failing: 0 },
        { error: 'timeout', parked: 10, failing: 0 },
      ],
    });
    expect(await admin.listKeys({ ...orders, errorIncludes: 'time' })).toHaveLength(10);

    await expect(admin.retryKeys({ ...orders, errorIncludes: '' })).rejects.toThrow('errorIncludes must be');
    await expect(admin.listKeys({ ...orders, after: 'x' })).rejects.toThrow('after must be');
    expect(await admin.retryKeys({ ...orders, errorIncludes: 'time' })).toEqual({ count: 10 });
    expect((await admin.listKeyErrors(orders)).errors).toEqual([
      { error: 'declined', parked: 20, failing: 0 },
    ]);
    expect(await admin.retryKeys(orders)).toEqual({ count: 20 });
    expect(await drain()).toHaveLength(30);
  });

  test('that park again at once are retried once', async () => {
    const { admin, send, consume } = await onOneBroker();
    await send(numbered(1100));
    let attempts = 0;
    await consume({ ...orders, retry: PARK }, (message) => (attempts++, refuse(message)));
    const parked = async () => (await admin.listKeyErrors(orders)).parked;
    await expect.poll(parked).toBe(1100);
    expect(await admin.retryKeys(orders)).toEqual({ count: 1100 });
    await expect.poll(parked).toBe(1100);
    expect(attempts).toBe(2200);
  });

  test.for(['key', 'queue'])('by %s, a global topic names the key that it parks on', async (ordering) => {
    const { admin, send, park, drain, skip } = await onOneBroker({ global: true });
    const [a, b] = await send(['A:1', 'B:1']);
    await park(1, { ordering });
    expect(await admin.listKeys(orders)).toMatchObject([{ key: 'A', state: 'parked', waiting: 1 }]);
    expect(await admin.explainKey({ ...orders, key: 'B' })).toMatchObject({
      key: 'B',
      state: 'blocked',
      behind: { key: 'A' },
      head: { position: b.position },
      reason: expect.stringMatching(/global.*"A"/),
    });
    expect(await admin.skipKey({ ...orders, key: 'B', position: a.position })).toEqual({ skipped: false });
    await expect(skip('B')).rejects.toMatchObject({ code: 'CONFLICT' });
    expect(await admin.retryKey({ ...orders, key: 'B' })).toEqual({ retried: false });
    expect(await admin.retryKeys(orders)).toEqual({ count: 1 });
    expect(await drain({ ordering })).toEqual(['A:1', 'B:1']);
  });
});

describe('dead letters', () => {
  test('are paged and chosen over two shards', async () => {
    const { admin, letDie } = await onTwoShards();
    await admin.createTopic('refunds');
    await letDie(numbered(9));
    await letDie(numbered(5), 'refunds');
    const bodiesIn = async (choice = {}) => {
      const pages = await pagesOf((after) => admin.listDeadLetters({ group, ...choice, limit: 2, after }));
      const letters = pages.flatMap((page) => page.deadLetters);
      expect(pages.map(({ total }) => total)).toEqual(pages.map(() => letters.length));
      return letters
        .map((letter) => `${letter.topic[0]}${letter.preview}`)
        .sort()
        .join(' ');
    };
    expect(await bodiesIn()).toBe('o0 o1 o2 o3 o4 o5 o6 o7 o8 r0 r1 r2 r3 r4');
    expect(await bodiesIn({ topic: 'refunds' })).toBe('r0 r1 r2 r3 r4');
    expect(await bodiesIn({ key: '3' })).toBe('o3 r3');

    const letterOf = async (key) => (await admin.listDeadLetters({ group, topic, key })).deadLetters[0];
    await expect(admin.purgeDeadLetters({ group, key: '' })).rejects.toThrow('key must be');
    expect(await admin.purgeDeadLetters({ group, topic, key: '3' })).toEqual({ count: 1 });
    expect(await admin.redriveDeadLetters({ group, id: (await letterOf('5')).id })).toEqual({ count: 1 });
    const { ref } = await letterOf('6');
    expect(await admin.purgeDeadLetters({ group, ref })).toEqual({ count: 1 });
    expect(await admin.purgeDeadLetters({ group, ref })).toEqual({ count: 0 });
    expect(await admin.redriveDeadLetters({ group, topic: 'refunds' })).toEqual({ count: 5 });
    expect(await bodiesIn()).toBe('o0 o1 o2 o4 o7 o8');
    expect(await admin.purgeDeadLetters({ group })).toEqual({ count: 6 });
  });

  test('of a deleted topic block no others, and those taken stay so after a restart', async () => {
    const broker = await testBroker();
    const { admin, letDie, drain } = await stage(broker.address);
    await admin.createTopic('gone');
    await letDie(['x'], 'gone');
    await letDie(['a:1', 'a:2']);
    await admin.deleteTopic('gone');
    expect(await admin.redriveDeadLetters({ group })).toEqual({ count: 2, left: 1 });
    await broker.restart();
    expect(await admin.redriveDeadLetters({ group })).toEqual({ count: 0, left: 1 });
    expect(await drain()).toEqual(['a:1', 'a:2']);
    expect(await admin.purgeDeadLetters({ group, topic: 'gone' })).toEqual({ count: 1 });
    expect(await admin.describeGroup(group)).toMatchObject({ deadLetters: 0 });
  });
});

test('a step whose reply is lost is made once, and counted', async () => {
  const proxy = await testProxy();
  proxy.target = (await testBroker({ advertise: proxy.address })).address;
  const { admin, send, letDie, park, drain, skip } = await stage(proxy.address);
  const losingReply = async (work: () => Promise<unknown>) => {
    const lost = proxy.next(replyTo(RequestCode.operation), 'cut');
    const result = await work();
    await lost;
    return result;
  };
  await letDie(['a:1', 'b:1']);
  await send(['c:1', 'd:1']);
  await park(2);
  await losingReply(() => skip('d', { deadLetter: true }));
  expect(await losingReply(() => admin.retryKeys(orders))).toEqual({ count: 1 });
  expect(await losingReply(() => admin.redriveDeadLetters({ group, key: 'b' }))).toEqual({ count: 1 });
  expect(await losingReply(() => admin.replayKey({ ...orders, key: 'a', from: 'first' }))).toEqual({
    count: 1,
  });
  expect((await drain()).sort()).toEqual(['a:1', 'b:1', 'c:1']);
  expect((await admin.listDeadLetters({ group })).deadLetters.map(({ key }) => key)).toEqual(['a', 'd']);
});

describe.for(['key', 'queue'])('by %s', (ordering) => {
  test('a replay reaches one group, in order and behind what waits', async () => {
    const { admin, send, drain, outcomes } = await onOneBroker();
    await send(['a:1', 'b:1', 'a:2']);
    await drain({ ordering });
    await drain({ group: 'audit' });
    await send(['a:3']);
    expect(await admin.replayKey({ ...orders, key: 'a', from: 'first' })).toEqual({ count: 3 });
    expect(await admin.replayKey({ ...orders, key: 'a', from: new Date(Date.now() + 9000) })).toEqual({
      count: 0,
    });
    expect(await drain({ ordering })).toEqual(['a:3', 'a:1', 'a:2', 'a:3']);
    expect(await drain({ group: 'audit' })).toEqual(['a:3']);
    const messages = await admin.findMessages({ topic, key: 'a' });
    expect(messages[3].copy).toEqual({ kind: 'replayed', group, of: messages[0].position });
    expect((await outcomes('a', 'audit')).slice(2, 4)).toEqual(['handled', 'otherGroup']);
    expect(await admin.replayKey({ ...orders, key: 'a', from: 'first' })).toEqual({ count: 3 });
  });

  test('each message has its true outcome, after a restart too', async () => {
    const broker = await testBroker();
    const { admin, send, park, drain, outcomes, skip } = await stage(broker.address);
    await send(numbered(5, 'a:'));
    await park(1, { ordering });
    await skip('a');
    for (let count = 0; count < 3; count++) await skip('a', { deadLetter: true });
    const { deadLetters } = await admin.listDeadLetters({ group });
    await admin.redriveDeadLetters({ group, ref: deadLetters[1].ref });
    await admin.purgeDeadLetters({ group, ref: deadLetters[2].ref });
    const past = ['skipped', 'deadLettered', 'redriven', 'purged'];
    expect(await outcomes('a')).toEqual([...past, 'unfinished', 'unfinished']);
    expect(await drain({ ordering })).toEqual(['a:4', 'a:2']);
    await broker.restart();
    expect(await outcomes('a')).toEqual([...past, 'handled', 'handled']);

    await admin.resetGroup({ ...orders, to: 'first' });
    await drain({ ordering });
    expect(new Set(await outcomes('a'))).toEqual(new Set(['handled']));
    await send(['b:1']);
    await admin.resetGroup({ ...orders, to: 'last' });
    expect(await outcomes('b')).toEqual([ordering === 'key' ? 'unknown' : 'skipped']);
    await drain({ group: 'late', ordering, from: 'last' });
    expect(await outcomes('b', 'late')).toEqual(['unknown']);
    await drain({ ordering, tags: 'paid' });
    expect(new Set(await outcomes('a'))).toEqual(new Set(['unknown']));
  });
});

test('every message of a key can be reached, from the newest or from one in the middle', async () => {
  const { admin, send } = await onTwoShards();
  const bodies = numbered(25, 'a:');
  await send(bodies);
  const find = (options = {}) => admin.findMessages({ topic, key: 'a', limit: 10, ...options });
  const bodiesOf = (...pages) => pages.flat().map(({ body }) => body.toString());
  const pages = await pagesOf((after) => find({ after }));
  expect(bodiesOf(...pages.toReversed())).toEqual(bodies);
  expect(pages[0].previous).toBeUndefined();

  const middle = await find({ around: pages[1][3] });
  expect(bodiesOf(middle)).toEqual(bodies.slice(3, 13));
  const [older, newer] = [await find({ after: middle.next }), await find({ after: middle.previous })];
  const newest = await find({ after: newer.previous });
  expect(bodiesOf(older, middle, newer, newest)).toEqual(bodies);
  expect([older.next, newest.previous]).toEqual([undefined, undefined]);
  expect(bodiesOf(await find({ after: newest.next }))).toEqual(bodiesOf(newer));
});
