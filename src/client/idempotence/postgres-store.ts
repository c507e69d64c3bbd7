// The position is written in the handler's own transaction, so the two commit together or not at all.
//
// A frozen consumer keeps its transaction open. Two things end it: the server, once it has been idle for
// `stallTimeoutMs`; and the lane's next holder, which covers a freeze in the middle of a statement. The first
// alone misses that freeze, and the second alone fails when every handler waits for a row that it has locked.
import { createHash } from 'node:crypto';
import { OrderMqError } from '../../protocol/errors.ts';
import { checkInteger, TIMER_MS_MAX } from '../options.ts';
import { abortError, pause, reconnectDelayMs } from '../transport/waiting.ts';
import type { IdempotenceMark, IdempotenceStore } from './idempotent.ts';

/** The part of `pg`'s `PoolClient` that the store uses. */
export interface PostgresClient {
  query(text: string, values?: unknown[]): Promise<{ command: string; rowCount: number | null }>;
  release(destroy?: boolean): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  off(event: 'error', listener: (error: Error) => void): unknown;
}

/** The part of `pg`'s `Pool` that the store uses. */
export interface PostgresPool<Client extends PostgresClient> {
  connect(): Promise<Client>;
  /** Never called. `pg` has this overload, and TypeScript infers `Client` only if the two line up. */
  connect(callback: never): void;
}

export interface PostgresIdempotenceStoreOptions {
  /** `name` or `schema.name`. It is created on first use. Default: `ordermq_applied`. */
  table?: string | undefined;
  /**
   * A transaction is ended when it has been idle for this long, or has kept its lane's next holder waiting for
   * this long. Set it above the longest pause between two of your handler's statements. Default: 30,000.
   */
  stallTimeoutMs?: number | undefined;
}

/** Runs each handler in a transaction, whose client it gets as `transaction`. Make every change through it. */
export class PostgresIdempotenceStore<Client extends PostgresClient> implements IdempotenceStore<Client> {
  readonly #pool: PostgresPool<Client>;
  /** Quoted for SQL. */
  readonly #table: string;
  readonly #stallTimeoutMs: number;
  #tableReady: Promise<void> | undefined;

  constructor(pool: PostgresPool<Client>, options: PostgresIdempotenceStoreOptions = {}) {
    const { table = 'ordermq_applied', stallTimeoutMs = 30_000 } = options;
    if (typeof table !== 'string' || !/^([^.\0]+\.)?[^.\0]+$/.test(table)) {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        'table must be a name, or a schema and a name with a dot between',
      );
    }
    this.#pool = pool;
    this.#table = `"${table.replaceAll('"', '""').replace('.', '"."')}"`;
    this.#stallTimeoutMs = checkInteger('stallTimeoutMs', stallTimeoutMs, 1, TIMER_MS_MAX);
  }

  async applyOnce(
    { group, lane, position }: IdempotenceMark,
    apply: (transaction: Client) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    await this.#createTable();
    await this.#inTransaction(async (client) => {
      await this.#lock(client, digestOf(this.#table, group, lane), signal);
      // A hash, because a key may hold NUL, which text cannot, and may be too long for an index.
      const { rowCount } = await client.query(
        `INSERT INTO ${this.#table} AS applied (group_name, lane_hash, position) VALUES ($1, $2, $3)
         ON CONFLICT (group_name, lane_hash) DO UPDATE SET position = $3, applied_at = now()
         WHERE applied.position < $3`,
        [group, digestOf(lane), String(position)],
      );
      if (rowCount === 0) return;
      await apply(client);
      // The attempt has been counted as failed, and its message may by now be skipped or dead-lettered.
      if (signal.aborted) throw abortError(signal);
    });
  }

  /** Forgets what a group has applied, or what every group has, so that a replay is applied again. */
  async clear(group?: string): Promise<void> {
    await this.#createTable();
    await this.#inTransaction((client) =>
      client.query(`DELETE FROM ${this.#table} WHERE $1::text IS NULL OR group_name = $1`, [group ?? null]),
    );
  }

  #createTable(): Promise<void> {
    this.#tableReady ??= this.#inTransaction(async (client) => {
      // Even with IF NOT EXISTS, creating takes a right that the role may lack, and fails in a race.
      const { rowCount } = await client.query('SELECT WHERE to_regclass($1) IS NOT NULL', [this.#table]);
      if (rowCount === 1) return;
      await this.#lock(client, digestOf(this.#table));
      await client.query(
        `CREATE TABLE IF NOT EXISTS ${this.#table} (
           group_name text NOT NULL,
           lane_hash bytea NOT NULL,
           position bigint NOT NULL,
           applied_at timestamptz NOT NULL DEFAULT now(),
           PRIMARY KEY (group_name, lane_hash))`,
      );
    }).catch((error: unknown) => {
      this.#tableReady = undefined;
      throw error;
    });
    return this.#tableReady;
  }

  /** Takes a lock until the transaction ends. It is an advisory one, because those show who holds them. */
  async #lock(client: Client, digest: Buffer, signal?: AbortSignal): Promise<void> {
    const id = [digest.readUInt32BE(0) >>> 1, digest.readUInt32BE(4) >>> 1];
    let deadlineMs = performance.now() + this.#stallTimeoutMs;
    for (let refusals = 1; ; refusals++) {
      if (signal?.aborted) throw abortError(signal);
      const { rowCount } = await client.query('SELECT WHERE pg_try_advisory_xact_lock($1::int, $2::int)', id);
      if (rowCount === 1) return;
      if (performance.now() >= deadlineMs && !signal?.aborted) {
        await client.query(
          `SELECT pg_terminate_backend(pid) FROM pg_locks
           WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = ($1::oid, $2::oid, 2)
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
          id,
        );
        deadlineMs = performance.now() + this.#stallTimeoutMs;
      }
      await pause(Math.min(reconnectDelayMs(refusals), this.#stallTimeoutMs / 4), signal);
    }
  }

  async #inTransaction(work: (client: Client) => Promise<unknown>): Promise<void> {
    const client = await this.#pool.connect();
    // A pool does not listen to a client that it has lent, and an error that nobody hears ends the process.
    let brokenBy: unknown;
    const onError = (error: unknown): void => void (brokenBy ??= error);
    client.on('error', onError);
    try {
      await client.query(`BEGIN; SET LOCAL idle_in_transaction_session_timeout = ${this.#stallTimeoutMs}`);
      await work(client);
      if ((await client.query('COMMIT')).command !== 'COMMIT') {
        throw new Error(
          'PostgreSQL rolled the transaction back: a statement failed, and the handler went on',
        );
      }
    } catch (error) {
      // The server's reason for ending the session says more than the failure of the next statement.
      const failure = brokenBy ?? error;
      await client.query('ROLLBACK').catch(onError);
      throw failure;
    } finally {
      client.release(brokenBy !== undefined);
      client.off('error', onError);
    }
  }
}

function digestOf(...texts: string[]): Buffer {
  return createHash('sha256').update(JSON.stringify(texts)).digest();
}
