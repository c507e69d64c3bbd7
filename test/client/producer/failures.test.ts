import { getEventListeners } from 'node:events';
import { describe, expect, test } from 'vitest';
import { Producer } from '../../../src/index.ts';
import { LIMITS } from '../../../src/model/limits.ts';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { decodeDrafts, encodeDrafts } from '../../support/drafts.ts';
import { replyTo, testProxy } from '../../support/proxy.ts';
import { isBatch, isReceipt, nextTurn, refusal, rig, TOPIC } from './rig.ts';
import { numbered, outcome, testProducer } from './stored.ts';

const TOO_LARGE = Buffer.alloc(LIMITS.bodyBytes + 1);
const BEHIND = 'EARLIER_SEND_FAILED';

describe.each(['before', 'after'])('a failure %s the route is known', (when) => {
  async function prepared(topicOptions = {}, producerOptions = {}) {
    const parts = await rig(producerOptions);
    await parts.admin('createTopic', { topic: TOPIC, ...topicOptions });
    if (when === 'after') await parts.send('warm', 'x');
    return parts;
  }

  test('fails the sends behind it, spares other keys, and leaves the producer usable', async () => {
    const { send, bodies } = await prepared();
    const a = [];
    const b = [];
    for (let n = 1; n <= 1000; n++) {
      a.push(send('A', n === 500 ? TOO_LARGE : `A${n}`));
      b.push(send('B', `B${n}`));
    }
    expect(await Promise.all(a)).toEqual([
      ...Array(499).fill('stored'),
      'MESSAGE_TOO_LARGE',
      ...Array(500).fill(BEHIND),
    ]);
    expect(await Promise.all(b)).toEqual(Array(1000).fill('stored'));
    expect(await send('A', 'A500')).toBe('stored');
    expect(await bodies()).toMatchObject({ A: numbered('A', 500), B: numbered('B', 1000) });
  });

  test('counts keyless sends as one key', async () => {
    const { send } = await prepared();
    const selector = () => {
      throw new Error('no queue for that');
    };
    const outcomes = [
      send(undefined, '1'),
      send(undefined, '2', { selector }),
      send(undefined, '3'),
      send('A', '4'),
    ];
    expect(await Promise.all(outcomes)).toEqual(['stored', 'INVALID_ARGUMENT', BEHIND, 'stored']);
  });

  test('counts a global topic as one key', async () => {
    const { send, bodies } = await prepared({ global: true });
    const outcomes = [send('A', 'A1'), send('B', ''), send('C', 'C1'), send(undefined, 'x')];
    expect(await Promise.all(outcomes)).toEqual(['stored', 'INVALID_ARGUMENT', BEHIND, BEHIND]);
    expect(await send('C', 'C2')).toBe('stored');
    expect((await bodies()).C).toEqual(['C2']);
  });

  test('holds its key under holdFailedKeys, until resume()', async () => {
    const { producer, send, bodies } = await prepared({}, { holdFailedKeys: true });
    const earlier = send('A', 'A1');
    expect(await send('A', '')).toBe('INVALID_ARGUMENT');
    await expect(producer.send({ topic: TOPIC, key: 'A', body: 'A3' })).rejects.toMatchObject({
      code: 'KEY_HELD',
      cause: { code: 'INVALID_ARGUMENT' },
    });
    expect([await earlier, await send('B', 'B1')]).toEqual(['stored', 'stored']);

    const refused = send('A', 'A3');
    producer.resume(TOPIC, 'A');
    expect([await send('A', 'A2'), await refused, await send('A', 'A3')]).toEqual([
      'stored',
      'KEY_HELD',
      'stored',
    ]);
    expect((await bodies()).A).toEqual(['A1', 'A2', 'A3']);
  });

  test('holds all of a global topic', async () => {
    const { producer, send } = await prepared({ global: true }, { holdFailedKeys: true });
    await send('A', '');
    expect(await send('B', 'B1')).toBe('KEY_HELD');
    producer.resume(TOPIC, 'A');
    expect(await send('B', 'B1')).toBe('stored');
  });
});

describe('the failure of a send', () => {
  test('is the cause of those behind it, microtasks later too', async () => {
    const { producer } = await rig();
    const send = (body) => producer.send({ topic: TOPIC, key: 'A', body }).catch((error) => error);
    const first = send('');
    for (let ticks = 0; ticks < 10; ticks++) await Promise.resolve();
    const second = await send('x');
    expect(second.code).toBe(BEHIND);
    expect(second.cause).toBe(await first);
  });

  test('does not reach a send that is made on hearing of it', async () => {
    const { producer, bodies } = await rig();
    const send = (body) => producer.send({ topic: TOPIC, key: 'A', body });
    await send(TOO_LARGE).catch(() => send('smaller'));
    expect(await bodies()).toEqual({ A: ['smaller'] });
  });

  test('does not reach the same key of another topic', async () => {
    const { producer, send } = await rig();
    const outcomes = [send('A', ''), outcome(producer.send({ topic: 'other', key: 'A', body: 'x' }))];
    expect(await Promise.all(outcomes)).toEqual(['INVALID_ARGUMENT', 'stored']);
  });
});

describe('a signal', () => {
  test('takes back a send that has not left, and those behind it', async () => {
    const { proxy, send, bodies } = await rig();
    proxy.stall();
    const aborter = new AbortController();
    const outcomes = [send('A', 'A1'), send('A', 'A2', aborter), send('A', 'A3'), send('B', 'B1')];
    await nextTurn();
    aborter.abort();
    await outcomes[1];
    proxy.resume();
    expect(await Promise.all(outcomes)).toEqual(['stored', 'ABORTED', BEHIND, 'stored']);
    expect(await send('B', 'B2', aborter)).toBe('ABORTED');
    expect(await bodies()).toEqual({ A: ['A1'], B: ['B1'] });
  });

  test('leaves the outcome unknown once the send has left', async () => {
    const { proxy, send, bodies } = await rig();
    await send('A', 'A1');
    const aborter = new AbortController();
    void proxy.next(isReceipt).then(() => aborter.abort());
    const outcomes = [send('A', 'A2', aborter), send('A', 'A3'), send('B', 'B1')];
    expect(await Promise.all(outcomes)).toEqual(['OUTCOME_UNKNOWN', 'OUTCOME_UNKNOWN', 'stored']);
    expect(await send('A', 'A4')).toBe('stored');
    expect((await bodies()).A).toEqual(['A1', 'A2', 'A3', 'A4']);
  });

  test('gets one listener for all its sends, until they end', async () => {
    const { send } = await rig();
    const { signal } = new AbortController();
    const outcomes = numbered('A', 100).map((body) => send('A', body, { signal }));
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await Promise.all(outcomes);
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
  });
});

describe("the broker's refusal", () => {
  test('of a missing topic is TOPIC_NOT_FOUND, until it is created', async () => {
    const { admin, send } = await rig({}, { autoCreateTopics: false });
    expect(await send('A', 'A1')).toBe('TOPIC_NOT_FOUND');
    await admin('createTopic', { topic: TOPIC });
    expect(await send('A', 'A1')).toBe('stored');
    await admin('deleteTopic', { topic: TOPIC });
    expect(await send('A', 'A2')).toBe('TOPIC_NOT_FOUND');
  });

  test('for a full disk comes at once, and nothing behind it is stored', async () => {
    const { admin, send, bodies } = await rig({ sendTimeoutMs: 3_600_000 }, { diskLimitBytes: 256 * 1024 });
    await admin('createTopic', { topic: TOPIC });
    await admin('resetGroup', { group: 'absent', topic: TOPIC, to: 'first' });
    const outcomes = [];
    while (!outcomes.includes('DISK_FULL') && outcomes.length < 1000) {
      const round = [];
      for (let count = 0; count < 20; count++, await nextTurn()) round.push(send('A', 'x'.repeat(4096)));
      outcomes.push(...(await Promise.all(round)));
    }
    const storedCount = outcomes.indexOf('DISK_FULL');
    expect(storedCount).toBeGreaterThan(0);
    expect(outcomes.slice(storedCount)).not.toContain('stored');
    expect((await bodies()).A).toHaveLength(storedCount);
  });

  test('of the producer comes at once, with the reason', async () => {
    const { producer, proxy } = await rig({ sendTimeoutMs: 3_600_000 });
    const isSession = replyTo(CALL_CODES.openProducer);
    const stop = proxy.intercept((passage) =>
      isSession(passage) ? refusal(passage.frame, 'ACCESS_DENIED', 'Unknown key') : 'pass',
    );
    const send = () => producer.send({ topic: TOPIC, body: 'x' });
    await expect(send()).rejects.toMatchObject({ code: 'ACCESS_DENIED', message: 'Unknown key' });
    stop();
    expect(await outcome(send())).toBe('stored');
  });

  test('of one message in a batch fails only its key', async () => {
    const { proxy, send, bodies } = await rig();
    // The producer refuses an empty body itself, so the proxy has to make one.
    proxy.intercept((passage) => {
      if (!isBatch(passage)) return 'pass';
      const entries = decodeDrafts(TOPIC, passage.frame.body).map((entry) =>
        entry.body.toString() === 'A37' ? { ...entry, body: Buffer.alloc(0) } : entry,
      );
      return { ...passage.frame, body: encodeDrafts(TOPIC, entries) };
    });
    const outcomes = await Promise.all(
      numbered('', 100).flatMap((n) => [send('A', `A${n}`), send('B', `B${n}`)]),
    );
    expect(outcomes.filter((each) => each !== 'stored')).toEqual([
      'INVALID_ARGUMENT',
      ...Array(63).fill(BEHIND),
    ]);
    expect(await bodies()).toEqual({ A: numbered('A', 36), B: numbered('B', 100) });
  });

  test('is not assumed from receipts that make no sense', async () => {
    const { proxy, send } = await rig();
    const stop = proxy.intercept((passage) =>
      isReceipt(passage) ? { ...passage.frame, body: Buffer.of(1) } : 'pass',
    );
    expect(await send('A', 'A1')).toBe('OUTCOME_UNKNOWN');
    stop();
    expect(await send('A', 'A2')).toBe('stored');
  });
});

describe('bad input', () => {
  const selector = (queues) => queues[0];

  test.each([
    ['no topic', { topic: undefined }, /topic name/],
    ['a reserved topic', { topic: 'TBW102' }, /reserved/],
    ['an empty body', { body: '' }, /must not be empty/],
    ['an object as a body', { body: { total: 42 } }, /must be a string, a Buffer/],
    ['an empty key', { key: '' }, /key must be a string that is not empty/],
    ['a number as a key', { key: 17 }, /key must be a string/],
    ['a long key', { key: 'é'.repeat(513) }, /over 1024 bytes/],
    ['a separator in a key', { key: 'a\u0002TAGS\u0001b' }, /key .* U\+0001/],
    ['half a surrogate pair in a tag', { tag: '\ud83d' }, /tag .* surrogate/],
    ['a separator in a property', { properties: { a: '\u0002' } }, /property "a" has/],
    ['half a surrogate pair in a name', { properties: { '\udc00': 'a' } }, /surrogate/],
    ['an empty property name', { properties: { '': 'a' } }, /name must not be empty/],
    ['a number as a property', { properties: { a: 1 } }, /"a" must be a string/],
    ['a Map of properties', { properties: new Map([['a', 'b']]) }, /plain object/],
    ['a tag as a property', { properties: { TAGS: 'a' } }, /"TAGS" is reserved: set "tag"/],
    ['a key as a property', { properties: { __SHARDINGKEY: 'a' } }, /reserved: set "key"/],
    ['a transaction', { properties: { TRAN_MSG: 'true' } }, /transactional sends are not supported/],
    ['a negative delay', { delayMs: -1 }, /delayMs must be a whole number/],
    ['an invalid date', { deliverAt: new Date(NaN) }, /valid Date/],
    ['two delays', { delayMs: 1, deliverAt: new Date() }, /not both/],
    ['a key with a selector', { key: 'A', options: { selector } }, /cannot be used with a selector/],
    ['a selector that is no function', { options: { selector: 3 } }, /must be a function/],
    ['a signal that is none', { options: { signal: {} } }, /AbortSignal/],
  ])('%s is refused without a broker', async (_, { options, ...parts }, message) => {
    const producer = testProducer((await testProxy()).address);
    await expect(producer.send({ topic: TOPIC, body: 'x', ...parts }, options)).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
      message: expect.stringMatching(message),
    });
  });

  test.each([
    ['no message', undefined, 'INVALID_ARGUMENT'],
    [
      'a body that is too large only in UTF-8',
      { topic: TOPIC, body: '€'.repeat(1_400_000) },
      'MESSAGE_TOO_LARGE',
    ],
    [
      'too many properties',
      { topic: TOPIC, body: 'x', properties: { a: 'x'.repeat(32_767) } },
      'MESSAGE_TOO_LARGE',
    ],
  ])('%s is refused', async (_, message, code) => {
    expect(await outcome(testProducer((await testProxy()).address).send(message))).toBe(code);
  });

  test.each([
    ['nothing', () => undefined],
    ['an index', () => 0],
    ['a queue that does not exist', (queues) => ({ ...queues[0], queueId: 9 })],
    ["another topic's queue", (queues) => ({ ...queues[0], topic: 'other' })],
  ])('a selector that returns %s is refused', async (_, selector) => {
    const { producer } = await rig();
    await expect(producer.send({ topic: TOPIC, body: 'x' }, { selector })).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
      message: 'The selector must return one of its 4 queues',
    });
  });

  test.each([
    { sendTimeoutMs: 0 },
    { sendTimeoutMs: 3_600_001 },
    { bufferBytes: 0.5 },
    { nameServer: 'a b' },
  ])('the option %o is refused', (options) => {
    expect(() => new Producer(options)).toThrow(expect.objectContaining({ code: 'INVALID_ARGUMENT' }));
  });
});
