// The mark is written in the handler's own transaction, after the handler, so the two commit together or not at all.
//
// A frozen consumer keeps its transaction open. Two things end it: the server, once it has been idle for
// `stallTimeoutMs`; and the lane's next holder, which covers a freeze in the middle of a statement. The first
// alone misses that freeze, and the second alone fails when every handler waits for a row that it has locked.
import { OrderMqError } from '../../model/errors.ts';
import { checkInteger, checkOptionNames, type OptionNames, TIMER_MS_MAX } from '../options.ts';
import { abortError, pause, reconnectDelayMs } from '../transport/waiting.ts';
import type { IdempotenceStore } from './idempotent.ts';
import { checkGroupToClear, type IdempotenceMark } from './mark.ts';
import type { PostgresClient, PostgresPool } from './postgres-client.ts';
import { connectionLost, Loan } from './postgres-loan.ts';
import { lockIdOf, Table } from './postgres-table.ts';
import { checkPruneOptions, heedsHorizon, type PrunedMessageOptions, type PruneOptions } from './pruning.ts';
import { HORIZON, idempotenceRule } from './rule.ts';

export interface PostgresIdempotenceStoreOptions extends PrunedMessageOptions {
  /** `name` or `schema.name`. It is created, or brought up to date, on first use. Default: `ordermq_applied`. */
  table?: string | undefined;
  /** How long the transaction of a consumer that has frozen or vanished may hold its lane. Default: 30,000. */
  stallTimeoutMs?: number | undefined;
}

const OPTIONS: OptionNames<PostgresIdempotenceStoreOptions> = {
  table: true,
  stallTimeoutMs: true,
  onPruned: true,
};

/** For the store's own work, which must see what was committed while it waited for its lock. */
const BEGIN_OWN = 'BEGIN ISOLATION LEVEL READ COMMITTED';

/** Runs each handler in a transaction, whose client it gets as `transaction`. Make every change through it. */
export class PostgresIdempotenceStore<Client extends PostgresClient> implements IdempotenceStore<Client> {
  readonly #pool: PostgresPool<Client>;
  readonly #table: Table;
  readonly #stallTimeoutMs: number;
  #tableReady: Promise<void> | undefined;

  constructor(pool: PostgresPool<Client>, options: PostgresIdempotenceStoreOptions = {}) {
    checkOptionNames('PostgresIdempotenceStore', options, OPTIONS);
    const { table = 'ordermq_applied', stallTimeoutMs = 30_000 } = options;
    this.#pool = pool;
    this.#table = new Table(table, heedsHorizon(options));
    this.#stallTimeoutMs = checkInteger('stallTimeoutMs', stallTimeoutMs, 1, TIMER_MS_MAX);
  }

  async applyOnce(
    mark: IdempotenceMark,
    apply: (transaction: Client, signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    await this.#prepareTable();
    let handled: Promise<void> | undefined;
    try {
      // At a stricter isolation level the read may be stale. The write then conflicts, and nothing commits.
      await this.#inTransaction('BEGIN', async (client) => {
        await this.#lockLane(client, mark, signal);
        const changes = idempotenceRule.admit(mark, await this.#table.read(client, mark));
        if (!changes) return;
        const loan = new Loan(client);
        const handle = async (): Promise<void> => (handled = apply(loan.transaction, loan.signal));
        await loan.during(handle, signal, this.#stallTimeoutMs / 4);
        await this.#table.write(client, mark.group, changes);
        // The attempt has been counted as failed, and its message may by now be skipped or dead-lettered.
        if (signal.aborted) throw abortError(signal);
      });
    } finally {
      // A lost transaction gives up its locks and its connection at once, but the lane waits for the handler.
      await Promise.allSettled([handled]);
    }
  }

  async pin(mark: IdempotenceMark, signal: AbortSignal): Promise<void> {
    await this.#prepareTable();
    await this.#inTransaction(BEGIN_OWN, async (client) => {
      await this.#lockLane(client, mark, signal);
      const changes = idempotenceRule.pin(mark, await this.#table.read(client, mark));
      await this.#table.write(client, mark.group, changes);
    });
  }

  /** Forgets what a group has applied, or what every group has, so that a replay is applied again. */
  async clear(group?: string): Promise<void> {
    checkGroupToClear(group);
    await this.#prepareTable();
    await this.#inTransaction(BEGIN_OWN, (client) => this.#table.clear(client, group));
  }

  /** Removes old marks in short transactions, and resolves to their number. A message that old then fails: see `onPruned`. */
  async prune(options: PruneOptions): Promise<number> {
    checkPruneOptions(options);
    const { olderThan, signal = new AbortController().signal } = options;
    await this.#prepareTable();
    if (options.group !== undefined) return this.#pruneGroup(options.group, olderThan, signal);
    const groupAfter = (group: string): Promise<string | undefined> =>
      this.#inTransaction(BEGIN_OWN, (client) => this.#table.groupAfter(client, group));
    let removed = 0;
    for (let group = await groupAfter(''); group !== undefined; group = await groupAfter(group)) {
      removed += await this.#pruneGroup(group, olderThan, signal);
    }
    return removed;
  }

  async #pruneGroup(group: string, olderThan: Date, signal: AbortSignal): Promise<number> {
    let removed = 0;
    for (let next: string | undefined = ''; next !== undefined;) {
      const after: string = next;
      const page = await this.#inTransaction(BEGIN_OWN, async (client) => {
        // Two that prune take turns, so that neither puts the horizon back. No handler takes this lock.
        await this.#lockLane(client, { group, lane: HORIZON }, signal);
        return this.#table.prunePage(client, group, after, olderThan);
      });
      removed += page.removed;
      next = page.next;
    }
    return removed;
  }

  #prepareTable(): Promise<void> {
    this.#tableReady ??= this.#inTransaction(BEGIN_OWN, (client) =>
      this.#table.prepare(client, this.#stallTimeoutMs),
    ).catch((error: unknown) => {
      this.#tableReady = undefined;
      throw error;
    });
    return this.#tableReady;
  }

  /** Takes a lock until the transaction ends. It is an advisory one, because those show who holds them. */
  async #lockLane(
    client: Client,
    { group, lane }: Pick<IdempotenceMark, 'group' | 'lane'>,
    signal: AbortSignal,
  ): Promise<void> {
    const id = lockIdOf(this.#table.name, group, lane);
    const deadlineMs = performance.now() + this.#stallTimeoutMs;
    for (let refusals = 1; ; refusals++) {
      if (signal.aborted) throw abortError(signal);
      const { rowCount } = await client.query('SELECT WHERE pg_try_advisory_xact_lock($1::int, $2::int)', id);
      if (rowCount === 1) return;
      if (performance.now() >= deadlineMs && !signal.aborted) await this.#endStalledHolder(client, id);
      await pause(Math.min(reconnectDelayMs(refusals), this.#stallTimeoutMs / 4), signal);
    }
  }

  /** A holder that keeps its session busy is alive: by queue, one key can have a handler in each of two queues. */
  async #endStalledHolder(client: Client, lockId: number[]): Promise<void> {
    await client.query('SELECT pg_stat_clear_snapshot()');
    await client.query(
      `SELECT pg_terminate_backend(pid) FROM pg_locks
       WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = ($1::oid, $2::oid, 2)
       AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
       AND pid NOT IN (SELECT pid FROM pg_stat_activity
                       WHERE state_change > clock_timestamp() - $3::int * interval '1 millisecond')`,
      [...lockId, this.#stallTimeoutMs],
    );
  }

  async #inTransaction<T>(begin: string, work: (client: Client) => Promise<T>): Promise<T> {
    const client = await this.#pool.connect();
    // A pool does not listen to a client that it has lent, and an error that nobody hears ends the process.
    let brokenBy: unknown;
    const onError = (error: unknown): void => void (brokenBy ??= error);
    client.on('error', onError);
    try {
      await client.query(`${begin}; SET LOCAL idle_in_transaction_session_timeout = ${this.#stallTimeoutMs}`);
      const result = await work(client);
      await client.query('COMMIT');
      return result;
    } catch (error) {
      // The server's reason for ending the session says more than the failure of the next statement.
      const failure =
        brokenBy === undefined || error instanceof OrderMqError ? error : connectionLost(brokenBy);
      await client.query('ROLLBACK').catch(onError);
      throw failure;
    } finally {
      client.release(brokenBy !== undefined);
      client.off('error', onError);
    }
  }
}
