import pg from 'pg';
import { afterAll, beforeAll, beforeEach, onTestFinished } from 'vitest';
import { startPostgres } from './postgres.ts';

/** A PostgreSQL for the calling test file, in which each test finds only an empty table of entries. */
export function useEntries() {
  let postgres: Awaited<ReturnType<typeof startPostgres>> | undefined;
  let pool: pg.Pool | undefined;
  beforeAll(async () => {
    postgres = await startPostgres();
    pool = new pg.Pool({ connectionString: postgres.url });
  });
  afterAll(async () => {
    await pool?.end();
    await postgres?.close();
  });
  beforeEach(async () => {
    await pool!.query(
      'DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE entries (id serial, entry text)',
    );
  });
  return {
    get url() {
      return postgres!.url;
    },
    get pool() {
      return pool!;
    },
    /** Ended after the test. */
    newPool(this: void, { user = 'ordermq', ...config }: pg.PoolConfig = {}) {
      const other = new pg.Pool({
        ...config,
        connectionString: postgres!.url.replace('ordermq@', `${user}@`),
      });
      onTestFinished(() => other.end());
      return other;
    },
    write: (client: pg.PoolClient, entry: string) =>
      client.query('INSERT INTO entries (entry) VALUES ($1)', [entry]),
    entries: async () =>
      (await pool!.query<{ entry: string }>('SELECT * FROM entries ORDER BY id')).rows.map(
        (row) => row.entry,
      ),
  };
}
