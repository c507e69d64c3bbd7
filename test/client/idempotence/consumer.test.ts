import { describe, expect, test } from 'vitest';
import { idempotent, MemoryIdempotenceStore, PostgresIdempotenceStore } from '../../../src/index.ts';
import { stage, testOperatorSteps } from './operator-steps.ts';

function inMemory(store = new MemoryIdempotenceStore()) {
  const entries = [];
  return { store, write: (_, entry) => entries.push(entry), read: async () => entries };
}

describe('in memory', () => testOperatorSteps((options) => inMemory(new MemoryIdempotenceStore(options))));

test('a replay is counted, and told in one notice', async () => {
  const { send, start, drained, reset } = await stage(inMemory());
  const notices = [];
  await send(['1', '2', '3']);
  const consumer = await start({ onNotice: (notice) => notices.push(notice) });
  await drained();
  await reset();
  await expect.poll(() => notices, { timeout: 10_000 }).not.toEqual([]);
  expect(notices).toEqual([
    { code: 'REPEATS_DROPPED', message: expect.stringContaining('Dropped 3 repeats') },
  ]);

  // The next notice is not due for a minute, so closing gives it.
  await reset();
  await expect.poll(() => consumer.droppedRepeats).toBe(6);
  expect(notices).toHaveLength(1);
  await consumer.close();
  expect(notices[1].message).toMatch(/^Dropped 3 repeats of "payments".* key "a"/);
});

test('while the store is down, a last attempt waits and makes no dead letter', async () => {
  const ledger = inMemory();
  const { store } = ledger;
  let isDown = true;
  const unlessDown = (name) => async (mark, apply) => {
    if (isDown) throw new Error('the database is down');
    await store[name](mark, apply);
  };
  const { send, drain, deadLetters } = await stage({
    ...ledger,
    store: { applyOnce: unlessDown('applyOnce'), pin: unlessDown('pin') },
  });
  await send(['1', '2']);
  await drain({
    retry: { maxAttempts: 2, delayMs: 0, onExhausted: 'dead-letter' },
    onNotice: ({ message }) => (isDown &&= !/waits for the idempotence store.*is down/.test(message)),
  });
  expect([await ledger.read(), await deadLetters()]).toEqual([['1', '2'], 0]);
});

test('a store that compares positions alone drops a replay, and applies a redriven letter', async () => {
  const positions = new Map();
  const ledger = inMemory({
    async applyOnce({ group, lane, position }, apply) {
      if (positions.get(`${group} ${lane}`) >= position) return;
      await apply();
      positions.set(`${group} ${lane}`, position);
    },
  });
  const { refused, send, drain, reset, redrive } = await stage(ledger);
  refused.add('1');
  await send(['1', '2']);
  await drain({ retry: { maxAttempts: 1, onExhausted: 'dead-letter' } });
  refused.clear();
  await redrive();
  await drain();
  await reset();
  await drain();
  expect(await ledger.read()).toEqual(['2', '1']);
});

test.for([
  [() => new MemoryIdempotenceStore({ maxKeys: 1 }), 'maxKeys'],
  [() => new PostgresIdempotenceStore({ connect() {} }, { tableName: 'x' }), 'tableName'],
  [() => idempotent(() => {}, new MemoryIdempotenceStore(), { ttlMs: 1 }), 'ttlMs'],
  [() => idempotent(new MemoryIdempotenceStore(), () => {}), 'a handler, and then a store'],
  [() => new MemoryIdempotenceStore().clear({ group: 'g' }), "a group's name"],
])('a call that would not do what was asked is refused: $1', ([call, named]) => {
  expect(call).toThrow(
    expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(named) }),
  );
});
