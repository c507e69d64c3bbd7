import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { idempotent, MemoryIdempotenceStore } from '../../../src/index.ts';
import { messageAt } from './messages.ts';

function setUp(options, work = async () => {}) {
  const store = new MemoryIdempotenceStore(options);
  const applied = [];
  const handler = idempotent(async ({ lane, position }, { group }) => {
    await work();
    applied.push(`${group} ${lane}${position}`);
  }, store);
  const deliver = (lane, position, group = 'g') =>
    handler(messageAt(position, 0, { lane }), { group, signal: new AbortController().signal });
  return { store, applied, deliver };
}

test('drops what a group has applied in a lane, and nothing else', async () => {
  const { applied, deliver } = setUp();
  for (const delivery of [
    ['a', 0],
    ['a', 5],
    ['a', 5],
    ['a', 0],
    ['b', 3],
    ['a', 5, 'h'],
    ['a', 6],
  ]) {
    await deliver(...delivery);
  }
  expect(applied).toEqual(['g a0', 'g a5', 'g b3', 'h a5', 'g a6']);
});

test('a failure is not recorded, and a delivery that overlaps another waits for its outcome', async () => {
  let calls = 0;
  const { applied, deliver } = setUp({}, async () => {
    await nextTurn();
    if (++calls === 1) throw new Error('down');
  });
  const outcomes = await Promise.allSettled([deliver('a', 1), deliver('a', 1), deliver('a', 1)]);
  expect(outcomes.map(({ status }) => status)).toEqual(['rejected', 'fulfilled', 'fulfilled']);
  expect(applied).toEqual(['g a1']);
});

test('clear forgets one group, or all', async () => {
  const { store, applied, deliver } = setUp();
  const deliverBoth = () => Promise.all([deliver('a', 1, 'g'), deliver('a', 1, 'h')]);
  await deliverBoth();
  store.clear('h');
  await deliverBoth();
  store.clear();
  await deliverBoth();
  expect(applied).toEqual(['g a1', 'h a1', 'h a1', 'g a1', 'h a1']);
});

test('keeps the most recent maxLanes lanes, and forgets older ones', async () => {
  const { applied, deliver } = setUp({ maxLanes: 10 });
  for (let lane = 0; lane < 21; lane++) await deliver(`${lane}:`, 1);
  applied.length = 0;
  for (let lane = 20; lane > 10; lane--) await deliver(`${lane}:`, 1);
  await deliver('0:', 1);
  expect(applied).toEqual(['g 0:1']);
});
