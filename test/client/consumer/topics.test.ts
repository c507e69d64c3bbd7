import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { idempotent, MemoryIdempotenceStore, PushConsumer } from '../../../src/index.ts';
import { MIB } from '../../../src/model/limits.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { byKey, interleaved, named, someKeys } from '../../support/ledger.ts';
import { failOn, group, ORDERINGS, stage } from '../../support/stage.ts';

const BOTH = { topic: undefined, topics: { orders: '*', payments: '*' } };
const PAYMENTS = { topic: 'payments' };

async function twoTopics() {
  const staged = await stage();
  await staged.admin.createTopic('payments', { queues: 4 });
  return staged;
}

describe.each(ORDERINGS)('by %s', (ordering) => {
  test('topics keep their own order and filter, and share the concurrency', async () => {
    const { send, consume, ledger, admin } = await twoTopics();
    const [orders, payments] = [interleaved(['a', 'b', 'c'], 1, 4), interleaved(['x', 'y', 'z'], 1, 4)];
    const topics = { orders: '*', payments: 'paid || refunded', refunds: { filter: 'total > 100' } };
    await send(orders);
    await send(['x0'], { ...PAYMENTS, tag: 'pending' });
    await send(payments, { ...PAYMENTS, tag: 'paid' });
    const consumer = await consume('one', { topic: undefined, topics, ordering, concurrency: 2 }, () =>
      sleep(2),
    );
    await send(['r1'], { topic: 'refunds', properties: { total: '50' } });
    await send(['r2'], { topic: 'refunds', properties: { total: '150' } });
    await expect.poll(() => byKey(ledger.done)).toEqual(byKey([...orders, ...payments, 'r2']));
    await consumer.close();
    expect([ledger.mostAtOnce, ledger.overlaps]).toEqual([2, []]);
    const done = { lag: 0 };
    expect(await admin.describeGroup(group)).toMatchObject({ members: [], topics: [done, done, done] });
  });

  test('a key that hangs in one topic goes on in the other, and idempotent tells the two apart', async () => {
    const { send, consumer, gate, admin, notices } = await twoTopics();
    const { opened, open } = gate();
    const applied = [];
    await send(['a1']);
    await send(['a1', 'a2'], PAYMENTS);
    const member = consumer({ ...BOTH, ordering });
    await member.start(
      idempotent(async ({ topic, body }) => {
        if (topic === 'orders') await opened;
        else await sleep(20);
        applied.push(`${topic} ${body.toString()}`);
      }, new MemoryIdempotenceStore()),
    );
    await expect.poll(() => applied).toHaveLength(2);
    open();
    await expect
      .poll(async () => (await admin.describeGroup(group)).topics)
      .toMatchObject([{ lag: 0 }, { lag: 0 }]);
    for (const topic of ['orders', 'payments']) await admin.resetGroup({ group, topic, to: 'first' });
    await expect.poll(() => member.droppedRepeats).toBe(3);
    await member.close();
    expect(applied).toEqual(['payments a1', 'payments a2', 'orders a1']);
    const told = notices.map(({ message }) => message).join();
    for (const topic of ['orders', 'payments']) expect(told).toContain(`"${topic}"`);
  });

  // A slow handler outlasts the time for which a fetched run may wait.
  test.for([2, 750])('a backlog starves no other topic, at %i ms a message', async (handlerMs) => {
    const { send, consume, ledger } = await twoTopics();
    await send(interleaved(someKeys(8), 1, 50));
    await send(named('Z', 1, 2), PAYMENTS);
    await consume('one', { ...BOTH, ordering, concurrency: 1 }, () => sleep(handlerMs));
    await expect.poll(() => ledger.started('Z')).toContain('Z1');
    expect(ledger.started().indexOf('Z1')).toBeLessThan(handlerMs === 2 ? 300 : 5);
  });

  test('what many topics ask for at once fits in one buffer', async () => {
    const { admin, proxy, consume } = await stage(null);
    const names = someKeys(40);
    await Promise.all(names.map((name) => admin.createTopic(name, { queues: 1 })));
    const askedBytes = new Map();
    proxy.intercept(({ from, frame: { code, fields, body } }) => {
      if (from !== 'client') return;
      const fetch = code === RequestCode.fetchLanes ? JSON.parse(body.toString()) : fields;
      const bytes = fetch.maxBytes ?? fetch.maxMsgBytes;
      if (bytes) askedBytes.set(fetch.topic, Number(bytes));
    });
    const topics = Object.fromEntries(names.map((name) => [name, '*']));
    await consume('one', { topic: undefined, topics, ordering });
    await expect.poll(() => askedBytes.size).toBe(names.length);
    expect([...askedBytes.values()].reduce((sum, bytes) => sum + bytes)).toBeLessThan(65 * MIB);
  });

  test('batches take from every topic, and keep the order of each', async () => {
    const { send, consumer } = await twoTopics();
    const names = interleaved(['a', 'b'], 1, 20);
    await Promise.all([send(names), send(names, PAYMENTS)]);
    const seen = { orders: [], payments: [] };
    await consumer({ ...BOTH, ordering, concurrency: 1 }).startBatch((messages) => {
      for (const { topic, body } of messages) seen[topic].push(body.toString());
    });
    await expect.poll(() => [byKey(seen.orders), byKey(seen.payments)]).toEqual([byKey(names), byKey(names)]);
  });

  test('pause holds every topic, and a dead letter returns to its own', async () => {
    const { send, consume, ledger, admin } = await twoTopics();
    let work = failOn('x1');
    const retry = { maxAttempts: 1, onExhausted: 'dead-letter' };
    const consumer = await consume('one', { ...BOTH, ordering, retry }, (name) => work(name));
    consumer.pause();
    await Promise.all([send(['a1']), send(['x1', 'x2'], PAYMENTS)]);
    await sleep(100);
    expect(ledger.started()).toEqual([]);
    consumer.resume();
    await expect.poll(() => ledger.done.toSorted()).toEqual(['a1', 'x2']);
    work = failOn();
    await admin.redriveDeadLetters({ group });
    await expect.poll(() => ledger.done.at(-1)).toBe('x1');
    expect(ledger.attempts.at(-1).message.topic).toBe('payments');
  });

  test('a rolling deploy adds a topic, which only the new members read', async () => {
    const { send, consume, ledger } = await twoTopics();
    const old = await consume('old', { ordering });
    await consume('new', { ...BOTH, ordering });
    const [orders, payments] = [interleaved(someKeys(8), 1, 6), interleaved(['W', 'X', 'Y', 'Z'], 1, 3)];
    await Promise.all([send(orders.slice(0, 24)), send(payments, PAYMENTS)]);
    await expect.poll(() => ledger.done).toHaveLength(36);
    await old.close();
    await send(orders.slice(24));
    await expect.poll(() => byKey(ledger.done)).toEqual(byKey([...orders, ...payments]));
    expect(ledger.startedBy('old').filter((name) => payments.includes(name))).toEqual([]);
  });

  test('a start that one topic refuses handles nothing, leaves the others, and may be tried again', async () => {
    const { send, consume, consumer, ledger, admin } = await twoTopics();
    const rival = await consume('rival', { ...PAYMENTS, ordering: ordering === 'key' ? 'queue' : 'key' });
    await send(['a1']);
    const member = consumer({ ...BOTH, ordering });
    await expect(member.start(ledger.handler('one'))).rejects.toMatchObject({ code: 'ORDERING_CONFLICT' });
    expect([ledger.started(), member.isConnected]).toEqual([[], false]);
    expect((await admin.describeGroup(group)).members).toMatchObject([{ topics: ['payments'] }]);
    await rival.close();
    await member.start(ledger.handler('one'));
    await expect.poll(() => ledger.done).toEqual(['a1']);
  });
});

test.for([
  [{}, 'needs a topic name in topic, or several in topics'],
  [{ topics: { a: '*' }, topic: 'a' }, 'topic cannot be given beside topics'],
  [{ topics: { a: '*' }, tags: '*' }, 'tags cannot be given beside topics'],
  [{ topics: { a: '*' }, filter: 'n > 1' }, 'filter cannot be given beside topics'],
  [{ topics: ['a', 'b'] }, 'topics must be an object'],
  [{ topics: new Map([['a', '*']]) }, 'topics must be an object'],
  [{ topics: null }, 'topics must be an object'],
  [{ topics: {} }, 'number of topics'],
  [{ topics: Object.fromEntries(someKeys(65).map((name) => [name, '*'])) }, 'from 1 to 64'],
  [{ topics: { ' ': '*' } }, 'topic name must be'],
  [{ topics: { a: undefined } }, 'topics["a"] must be'],
  [{ topics: { a: ['paid'] } }, 'topics["a"] must be'],
  [{ topics: { a: { tag: 'paid' } } }, 'topics["a"] does not know "tag"'],
  [{ topics: { a: { filter: 'n >' } } }, 'topics["a"]: '],
  [{ topics: { a: { tags: 'paid', filter: 'n > 1' } } }, 'topics["a"]: '],
])('bad topics are refused by name (%#)', ([options, text]) => {
  expect(() => new PushConsumer({ group, ...options })).toThrow(text);
});
