import { expect, test } from 'vitest';
import { MemoryIdempotenceStore } from '../../../src/index.ts';
import { deliveriesTo, inLane, moment, testPruning } from './pruning-steps.ts';

testPruning((options) => {
  const entries = [];
  const store = new MemoryIdempotenceStore(options);
  return { store, write: (_, entry) => entries.push(entry), read: async () => entries };
});

test('handlers run between the steps of a prune, and the marks that they write stay', async () => {
  const store = new MemoryIdempotenceStore();
  const deliver = deliveriesTo(store);
  for (let index = 0; index < 2500; index++) await deliver(inLane(`k${index}`, index, index));
  const pruning = store.prune({ olderThan: await moment() });
  await deliver(inLane('k2499', 3000, 3000));
  expect(await pruning).toBe(2499);
  expect(await deliver(inLane('k2499', 3000, 3000))).toBe(false);
});
