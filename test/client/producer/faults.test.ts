// Whatever happens to the connection or the broker, a key's sends are stored once each and in call order.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { replyTo, testProxy } from '../../support/proxy.ts';
import { isBatch, isReceipt, nextTurn, refusal, rig, TOPIC } from './rig.ts';
import { numbered, stored } from './stored.ts';

const allStored = (count) => Array(count).fill('stored');

/** Sends without awaiting, but lets a few batches form. */
async function stream(send, key, count) {
  const outcomes = [];
  for (const body of numbered(key, count)) if (outcomes.push(send(key, body)) % 25 === 0) await nextTurn();
  return Promise.all(outcomes);
}

test('un-awaited sends survive two cut connections', async () => {
  const { proxy, send, bodies } = await rig();
  await send('B', 'B1');
  const cuts = proxy.next(isReceipt, 'cut').then(() => proxy.next(isBatch, 'cut'));
  expect(await stream(send, 'A', 1000)).toEqual(allStored(1000));
  await cuts;
  expect((await bodies()).A).toEqual(numbered('A', 1000));
});

test('a send whose reply was lost gets the place where it was stored', async () => {
  const { producer, proxy, send } = await rig();
  await send('A', 'A1');
  void proxy.next(isReceipt, 'cut');
  const { offset, position } = await producer.send({ topic: TOPIC, key: 'A', body: 'A2' });
  expect(await stored(proxy.address, TOPIC)).toMatchObject([
    { text: 'A1' },
    { text: 'A2', offset, position: Number(position) },
  ]);
});

test.each([
  ['a batch', isBatch],
  ['a reply', isReceipt],
])('%s that vanishes on an open connection is made up for', async (_, matches) => {
  const { proxy, send, bodies } = await rig();
  await send('B', 'B1');
  void proxy.next(matches, 'swallow');
  expect(await stream(send, 'A', 500)).toEqual(allStored(500));
  expect((await bodies()).A).toEqual(numbered('A', 500));
});

test('connections that are cut at random frames lose and repeat nothing', async () => {
  const { proxy, send, bodies } = await rig();
  const dice = fc.sample(fc.noBias(fc.nat(9)), { seed: 7, numRuns: 1000 });
  let cuts = 0;
  const stop = proxy.intercept(() => (cuts < 25 && dice.pop() === 0 ? (cuts++, 'cut') : 'pass'));
  let rounds = 0;
  for (; cuts < 25; rounds++) {
    const outcomes = await Promise.all(['A', 'B'].map((key) => stream(send, `${key}${rounds}.`, 200)));
    expect(outcomes.flat()).toEqual(allStored(400));
  }
  stop();
  const all = Object.entries(await bodies());
  expect(all).toHaveLength(2 * rounds);
  for (const [key, each] of all) expect(each).toEqual(numbered(key, 200));
});

test('a broker that restarts remembers what it stored but never confirmed', async () => {
  const { proxy, send, bodies, stopBroker, startBroker } = await rig();
  await send('B', 'B1');
  const firstReceipt = proxy.next(isReceipt);
  const stopSwallowing = proxy.swallow(isReceipt);
  const outcomes = stream(send, 'A', 1000);
  await firstReceipt;
  await stopBroker();
  stopSwallowing();
  await startBroker();
  expect(await outcomes).toEqual(allStored(1000));
  expect((await bodies()).A).toEqual(numbered('A', 1000));
});

test('sends made before the broker is up wait for it', async () => {
  const { send, bodies, stopBroker, startBroker } = await rig();
  await stopBroker();
  const outcomes = stream(send, 'A', 100);
  await startBroker();
  expect(await outcomes).toEqual(allStored(100));
  expect(await bodies()).toEqual({ A: numbered('A', 100) });
});

test('a silent leader is left for the one that the name server names next', async () => {
  const { proxy, send, bodies } = await rig();
  await send('A', 'A1');
  const successor = await testProxy(proxy.target);
  const reachedSuccessor = successor.next(isBatch);
  proxy.swallow(isBatch);
  proxy.intercept((passage) => {
    if (!replyTo(RequestCode.clusterInfo)(passage)) return 'pass';
    const body = Buffer.from(passage.frame.body.toString().replace(proxy.address, successor.address));
    return { ...passage.frame, body };
  });
  expect(await send('A', 'A2')).toBe('stored');
  await reachedSuccessor;
  expect(await bodies()).toEqual({ A: ['A1', 'A2'] });
});

test('a refusal that leaves the outcome open is settled by the next session', async () => {
  const { proxy, send, bodies } = await rig();
  const stop = proxy.intercept((passage) => {
    if (!isReceipt(passage)) return 'pass';
    stop();
    return refusal(passage.frame, 'UNAVAILABLE');
  });
  expect(await stream(send, 'A', 100)).toEqual(allStored(100));
  expect(await bodies()).toEqual({ A: numbered('A', 100) });
});

test('a broker that has forgotten the producer leaves unknown only what was in doubt', async () => {
  const { proxy, send, bodies, stopBroker, startBroker } = await rig();
  await send('A', 'A1');
  const lost = proxy.next(isReceipt, 'swallow');
  const inDoubt = send('A', 'A2');
  await lost;
  await stopBroker();
  await expect.poll(() => proxy.connectionCount).toBe(0);
  const outcomes = [inDoubt, send('A', 'A3'), send('B', 'B1')];
  await startBroker({ dataDir: undefined });

  expect(await Promise.all(outcomes)).toEqual(['OUTCOME_UNKNOWN', 'EARLIER_SEND_FAILED', 'stored']);
  expect(await send('A', 'A4')).toBe('stored');
  expect(await bodies()).toEqual({ A: ['A4'], B: ['B1'] });
});

test('a producer that was forgotten while idle carries on', async () => {
  const { proxy, admin, send, bodies } = await rig();
  const batch = proxy.next(isBatch);
  await send('A', 'A1');
  await admin('closeProducer', { producerId: (await batch).frame.fields.producerId });
  expect(await send('A', 'A2')).toBe('stored');
  expect(await bodies()).toEqual({ A: ['A1', 'A2'] });
});

test.each([
  ['reached the broker', isReceipt, ['A1', 'A2', 'A3', 'A4']],
  ['never arrived', isBatch, ['A1', 'A4']],
])('a timed-out send that %s has an unknown outcome, and is not sent again', async (_, matches, expected) => {
  const { proxy, send, bodies } = await rig({ sendTimeoutMs: 4000 });
  await send('A', 'A1');
  const stop = proxy.swallow((passage) => matches(passage) || replyTo(CALL_CODES.openProducer)(passage));
  expect(await Promise.all([send('A', 'A2'), send('A', 'A3')])).toEqual([
    'OUTCOME_UNKNOWN',
    'OUTCOME_UNKNOWN',
  ]);
  stop();
  proxy.cut();
  expect(await send('A', 'A4')).toBe('stored');
  expect(await bodies()).toEqual({ A: expected });
});

test('a send that never left times out with the reason', async () => {
  const { producer, proxy, send, stopBroker } = await rig({ sendTimeoutMs: 4000 });
  await send('A', 'A1');
  await stopBroker();
  await expect.poll(() => proxy.connectionCount).toBe(0);
  await nextTurn();
  const timedOut = {
    code: 'TIMEOUT',
    retryable: true,
    cause: { code: 'UNAVAILABLE', message: expect.stringContaining(proxy.address) },
  };
  await Promise.all(
    [TOPIC, 'unrouted'].map((topic) =>
      expect(producer.send({ topic, body: 'x' })).rejects.toMatchObject(timedOut),
    ),
  );
});

test.each([1, 2, 3])(
  'the promises hold under random refusals, aborts and cuts, with seed %i',
  async (seed) => {
    const { proxy, send, bodies } = await rig();
    const dice = fc.sample(fc.noBias(fc.nat(999)), { seed, numRuns: 10_000 });
    let rolls = 0;
    const chance = (perMille) => dice[rolls++ % dice.length] < perMille;
    await send('warm', 'x');
    const stop = proxy.intercept(() => (chance(40) ? 'cut' : 'pass'));

    const calls = [];
    const settled = [];
    for (let index = 0; index < 3000; index++) {
      const aborter = new AbortController();
      const call = { index, key: `key${index % 7}`, aborter };
      calls.push(call);
      const sending = send(call.key, chance(3) ? '' : `${index}`, aborter);
      settled.push(sending.then((outcome) => Object.assign(call, { outcome, reportedAt: calls.length })));
      if (chance(8)) calls.at(-1 - (index % 30))?.aborter.abort();
      if (chance(50)) await (chance(300) ? settled.at(-1) : nextTurn());
    }
    await Promise.all(settled);
    stop();

    const storedByKey = await bodies();
    for (const key of new Set(calls.map((call) => call.key))) {
      const own = calls.filter((call) => call.key === key);
      const isStored = ({ index, outcome }) =>
        outcome === 'stored' || (outcome === 'OUTCOME_UNKNOWN' && storedByKey[key].includes(`${index}`));
      expect(storedByKey[key]).toEqual(own.filter(isStored).map(({ index }) => `${index}`));
      for (const failed of own.filter(({ outcome }) => outcome !== 'stored')) {
        const behind = own.filter(({ index }) => index > failed.index && index < failed.reportedAt);
        expect(behind.filter(({ outcome }) => outcome === 'stored')).toEqual([]);
      }
    }
    expect(calls.map(({ outcome }) => outcome)).toEqual(
      expect.arrayContaining(['stored', 'EARLIER_SEND_FAILED']),
    );
  },
);
