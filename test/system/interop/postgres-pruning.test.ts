import { expect, test } from 'vitest';
import { PostgresIdempotenceStore } from '../../../src/index.ts';
import { deliveriesTo, inLane, moment, testPruning } from '../../client/idempotence/pruning-steps.ts';
import { gate } from '../../support/ledger.ts';
import { useEntries } from './support/entries.ts';

const database = useEntries();
const { write, entries } = database;
const newStore = (options?) => new PostgresIdempotenceStore(database.pool, options);
const DAY_MS = 86_400_000;

testPruning((options) => ({ store: newStore(options), write, read: entries }));

test("two prunes at once share the earlier release's rows, and pass over one that is locked", async () => {
  await database.pool.query(`
    CREATE TABLE ordermq_applied (group_name text NOT NULL, lane_hash bytea NOT NULL, position bigint NOT NULL,
      applied_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (group_name, lane_hash));
    INSERT INTO ordermq_applied
      SELECT CASE n % 2 WHEN 0 THEN 'g' ELSE 'h' END, sha256(n::text::bytea), n,
        now() - CASE WHEN n <= 5000 THEN interval '9 days' ELSE interval '1 hour' END
      FROM generate_series(1, 5100) n`);
  const deliver = deliveriesTo(newStore());
  await deliver(inLane('first', 1, Date.now()));
  const holder = await database.pool.connect();
  await holder.query('BEGIN; SELECT FROM ordermq_applied WHERE position = 7 FOR UPDATE');
  const olderThan = new Date(Date.now() - DAY_MS);
  const [one, other] = await Promise.all([newStore().prune({ olderThan }), newStore().prune({ olderThan })]);
  await holder.query('ROLLBACK');
  holder.release();

  expect([one + other, await newStore().prune({ olderThan })]).toEqual([4999, 1]);
  await expect(deliver(inLane('a', 2, Date.now() - 10 * DAY_MS))).rejects.toThrow('pruned');
  expect(await deliver(inLane('a', 3, Date.now() - 8 * DAY_MS))).toBe(true);
});

test('a prune does not wait for a running handler, whose mark then stands', async () => {
  const store = newStore();
  await deliveriesTo(store)(inLane('a', 1, 100));
  const [started, finish] = [gate(), gate()];
  const running = deliveriesTo(store, () => (started.open(), finish.opened))(inLane('a', 2, 200));
  await started.opened;
  expect(await store.prune({ olderThan: await moment() })).toBe(0);
  finish.open();
  expect(await running).toBe(true);
  for (const position of [1, 2])
    expect(await deliveriesTo(store)(inLane('a', position, 100 * position))).toBe(false);
});
