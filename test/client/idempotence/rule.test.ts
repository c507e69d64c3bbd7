import fc from 'fast-check';
import { expect, test } from 'vitest';
import { markOf } from '../../../src/client/idempotence/mark.ts';
import { idempotenceRule, withBarePosition } from '../../../src/client/idempotence/rule.ts';
import { ORIGIN } from '../../../src/client/message.ts';
import { copyOf, messageAt } from './messages.ts';

const LANE = messageAt(0).lane;
const inQueue = (queueId) => ({ queue: { topic: 't', brokerName: 'b', queueId } });

/** A store with nothing but the rule. Its entries go through JSON, as in a database. */
function setUp() {
  const entries = new Map();
  const step = (name, message, isByKey) => {
    const mark = markOf('g', message, isByKey);
    const found = new Map(idempotenceRule.namesOf(mark).map((wanted) => [wanted, entries.get(wanted)]));
    const changes = idempotenceRule[name](mark, found);
    for (const [changed, entry] of changes ?? []) entries.set(changed, JSON.parse(JSON.stringify(entry)));
    return changes !== undefined;
  };
  return {
    entries,
    byKey: (...messages) => messages.map((message) => step('admit', message, true)),
    byQueue: (...messages) => messages.map((message) => step('admit', message, false)),
    pin: (message) => step('pin', message, true),
  };
}

test('a lane that runs its course has one entry with one tip, in however many queues', () => {
  const { entries, byKey } = setUp();
  for (let index = 0; index < 100; index++) byKey(messageAt(index, index >> 2, inQueue(index % 8)));
  expect([...entries.values()]).toEqual([[{ position: '99', storedAtMs: 24, bornAtMs: 24 }]]);
});

test('positions that are given out again are new, also within one millisecond', () => {
  const { entries, byKey } = setUp();
  const [before, after] = [1000, 2000].map((atMs) => [10, 20, 30].map((place) => messageAt(place, atMs)));
  expect(byKey(...before, ...after.slice(0, 2))).not.toContain(false);
  expect(byKey(...before, ...after)).toEqual([false, false, false, false, false, true]);
  expect(entries.get(LANE)).toHaveLength(1);
});

test('a clock that is set back loses nothing, and makes no repeat look new', () => {
  const { byKey } = setUp();
  const messages = [messageAt(10, 5000), messageAt(20, 1000), messageAt(30, 900)];
  expect(byKey(...messages, ...messages)).toEqual([true, true, true, false, false, false]);
});

test("when the broker's clock goes back with its log, the producer's tells what is new", () => {
  const { byKey } = setUp();
  byKey(messageAt(50, 5000));
  const after = [10, 20].map((position) => messageAt(position, 1000, { bornAt: new Date(6000) }));
  expect(byKey(...after, ...after)).toEqual([true, true, false, false]);
});

test('a new message is not hidden by the place of one applied message and the birth of another', () => {
  const [first, second] = [10, 20].map((position) => messageAt(position, 1000, { bornAt: new Date(6000) }));
  const fromLostLog = messageAt(50, 5000);
  const { entries, byKey } = setUp();
  const messages = [first, fromLostLog, second];
  expect(byKey(...messages, ...messages)).toEqual([true, true, true, false, false, false]);
  byKey(messageAt(60, 7000));
  expect(entries.get(LANE)).toHaveLength(1);
});

test('a delayed message is applied once, whenever and however often it is released', () => {
  const { byKey } = setUp();
  const [first, second] = [messageAt(1, 100), messageAt(2, 100)];
  byKey(messageAt(50, 500), copyOf(second, 60, 600), messageAt(70, 700));
  expect(byKey(copyOf(first, 55, 550), copyOf(second, 90, 900), copyOf(first, 95, 950))).toEqual([
    true,
    false,
    false,
  ]);
});

test('a pinned message is applied once, as the original or as a copy', () => {
  const { byKey, pin } = setUp();
  const [committed, redriven, replayed] = [messageAt(1, 1), messageAt(2, 2), messageAt(3, 3)];
  byKey(committed);
  [committed, redriven, replayed].forEach(pin);
  byKey(messageAt(4, 4));
  expect(byKey(copyOf(committed, 5, 5), committed)).toEqual([false, false]);
  expect(byKey(copyOf(redriven, 6, 6), redriven)).toEqual([true, false]);
  expect(byKey(replayed, copyOf(replayed, 7, 7))).toEqual([true, false]);
});

test("without a pin, a copy is dropped only if its original is the lane's last", () => {
  const { byKey } = setUp();
  const [passedOver, last] = [messageAt(1, 1), messageAt(2, 2)];
  byKey(last);
  expect(byKey(copyOf(last, 3, 3), copyOf(passedOver, 4, 4))).toEqual([false, true]);
});

test('without a receipt, a redriven copy is refused once its lane has passed its place, in any queue', () => {
  const { byQueue, pin } = setUp();
  const redriven = (message, position) => {
    const copy = copyOf(message, position, position);
    return { ...copy, ...inQueue(3), [ORIGIN]: { ...copy[ORIGIN]!, isRedriven: true } };
  };
  const [passed, last, ahead] = [messageAt(1, 1), messageAt(2, 2), messageAt(3, 3)];
  byQueue(last);
  [passed, redriven(passed, 4)].forEach(pin);
  expect(() => byQueue(redriven(passed, 4))).toThrow('has no receipt');
  for (const lane of ['log.1/3', 'log.1/3:a'])
    expect(() => byQueue({ ...redriven(passed, 4), lane })).toThrow('has no receipt');
  expect(byQueue(redriven(last, 5), redriven(ahead, 6))).toEqual([false, true]);
});

test('a copy is known in another lane, as after a resize, but not in another log', () => {
  const { byKey } = setUp();
  const copyIn = (lane) => ({ ...copyOf(messageAt(1, 1), 9, 9), lane });
  expect(byKey(copyIn('log.1/0'), copyIn('log.1/3'), copyIn('other.1/0'))).toEqual([true, false, true]);
});

test("by queue, a key's newer queue does not pass its older one", () => {
  const { byQueue } = setUp();
  const messages = [messageAt(90, 9, inQueue(4)), messageAt(10, 1, inQueue(1))];
  expect(byQueue(...messages, ...messages)).toEqual([true, true, false, false]);
});

test('a key that did not choose its queue is known after a change of ordering, either way', () => {
  const asQueued = (message) => ({ ...message, lane: `log.1/${message.queue.queueId}:a` });
  const [first, second] = [messageAt(1, 1, inQueue(2)), messageAt(2, 2, inQueue(2))];
  const { byKey, byQueue } = setUp();
  expect([...byQueue(asQueued(first)), ...byKey(first, second), ...byQueue(asQueued(second))]).toEqual([
    true,
    false,
    true,
    false,
  ]);
  // By queue, messages of one key that did and did not choose their queue are not ordered against each other.
  expect(setUp().byQueue(messageAt(9, 9, inQueue(0)), asQueued(first))).toEqual([true, true]);
});

test('a bare position stops repeats, of copies too, but not what was stored long after', () => {
  const { entries, byKey } = setUp();
  entries.set(LANE, withBarePosition(undefined, 50n, 1000));
  const copy = copyOf(messageAt(1, 1), 40, 400);
  expect(byKey(messageAt(50, 500), copy, messageAt(20, 2000))).toEqual([false, false, true]);
  expect(byKey(messageAt(60, 3000), copy)).toEqual([true, false]);
});

test('once a lane has passed a bare position, a log that is put back loses nothing to the allowance for skew', () => {
  const { entries, byKey } = setUp();
  entries.set(LANE, withBarePosition(undefined, 50n, 60_000));
  expect(byKey(messageAt(60, 600), messageAt(50, 500), messageAt(20, 700))).toEqual([true, false, true]);
});

test('whatever the clocks and positions do, nothing is applied twice, and a lane stays small', () => {
  const number = fc.nat(400);
  const messages = fc.array(fc.tuple(number, number, number, fc.nat(200)), { size: 'max', maxLength: 150 });
  fc.assert(
    fc.property(messages, (values) => {
      const { entries, byQueue } = setUp();
      const all = values.map(([position, atMs, bornAtMs, queueId]) =>
        messageAt(position, atMs, { bornAt: new Date(bornAtMs), ...inQueue(queueId) }),
      );
      byQueue(...all);
      expect(byQueue(...all)).not.toContain(true);
      expect((entries.get(LANE) ?? []).length).toBeLessThanOrEqual(64);
    }),
    { numRuns: 15 },
  );
});
