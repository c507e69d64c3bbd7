// The mark is written in the handler's own transaction, after the handler, so the two commit together or not at all.
//
// A frozen consumer keeps its transaction open. Two things end it: the server, once it has been idle for
// `stallTimeoutMs`; and the lane's next holder, which covers a freeze in the middle of a statement. The first
// alone misses that freeze, and the second alone fails when every handler waits for a row that it has locked.
import { OrderMqError } from '../../model/errors.ts';
import { checkInteger, checkOptionNames, type OptionNames, TIMER_MS_MAX } from '../options.ts';
import { abortError } from '../transport/waiting.ts';
import type { IdempotenceStore } from './idempotent.ts';
import { checkGroupToClear, type IdempotenceMark } from './mark.ts';
import type { PostgresClient, PostgresPool } from './postgres-client.ts';
import { connectionLost, Loan } from './postgres-loan.ts';
import { isContention, LaneLocks } from './postgres-locks.ts';
import { lockIdOf, Table } from './postgres-table.ts';
import {
  checkFailOrApply,
  checkPruneOptions,
  heedsHorizon,
  type PrunedMessageOptions,
  type PruneOptions,
} from './pruning.ts';
import { HORIZON, idempotenceRule, type MissingReceiptOptions } from './rule.ts';

export interface PostgresIdempotenceStoreOptions extends PrunedMessageOptions, MissingReceiptOptions {
  /** `name` or `schema.name`. It is created, or brought up to date, on first use. Default: `ordermq_applied`. */
  table?: string | undefined;
  /** How long the transaction of a consumer that has frozen or vanished may hold its lane. Default: 30,000. */
  stallTimeoutMs?: number | undefined;
}

const OPTIONS: OptionNames<PostgresIdempotenceStoreOptions> = {
  table: true,
  stallTimeoutMs: true,
  onPruned: true,
  onMissingReceipt: true,
};

/** For the store's own work, which must see what was committed while it waited for its lock. */
const BEGIN_OWN = 'BEGIN ISOLATION LEVEL READ COMMITTED';

/** Runs each handler in a transaction, whose client it gets as `transaction`. Make every change through it. */
export class PostgresIdempotenceStore<Client extends PostgresClient> implements IdempotenceStore<Client> {
  readonly #pool: PostgresPool<Client>;
  readonly #table: Table;
  readonly #stallTimeoutMs: number;
  readonly #ruleOptions: MissingReceiptOptions;
  #tableReady: Promise<void> | undefined;

  constructor(pool: PostgresPool<Client>, options: PostgresIdempotenceStoreOptions = {}) {
    checkOptionNames('PostgresIdempotenceStore', options, OPTIONS);
    const { table = 'ordermq_applied', stallTimeoutMs = 30_000 } = options;
    this.#pool = pool;
    this.#table = new Table(table, heedsHorizon(options));
    this.#stallTimeoutMs = checkInteger('stallTimeoutMs', stallTimeoutMs, 1, TIMER_MS_MAX);
    this.#ruleOptions = { onMissingReceipt: checkFailOrApply('onMissingReceipt', options.onMissingReceipt) };
  }

  applyOnce(
    mark: IdempotenceMark,
    apply: (transaction: Client, signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    return this.applyBatchOnce([mark], (transaction, _, lost) => apply(transaction, lost), signal);
  }

  async applyBatchOnce(
    marks: readonly IdempotenceMark[],
    apply: (transaction: Client, admitted: readonly IdempotenceMark[], signal: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    let handled: Promise<void> | undefined;
    try {
      await this.#holdingLanes('BEGIN', marks, signal, async (client) => {
        const { admitted, changes } = idempotenceRule.admitBatch(
          marks,
          await this.#table.read(client, marks),
          this.#ruleOptions,
        );
        if (admitted.length === 0) return;
        const loan = new Loan(client);
        const handle = async (): Promise<void> => (handled = apply(loan.transaction, admitted, loan.signal));
        await loan.during(handle, signal, this.#stallTimeoutMs / 4);
        await this.#table.write(client, marks[0]!.group, changes);
        // The attempt has been counted as failed, and its message may by now be skipped or dead-lettered.
        if (signal.aborted) throw abortError(signal);
      });
    } finally {
      // A lost transaction gives up its locks and its connection at once, but the lane waits for the handler.
      await Promise.allSettled([handled]);
    }
  }

  pin(mark: IdempotenceMark, signal: AbortSignal): Promise<void> {
    return this.#holdingLanes(BEGIN_OWN, [mark], signal, async (client) => {
      const changes = idempotenceRule.pin(mark, await this.#table.read(client, [mark]));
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
    const lockId = lockIdOf(this.#table.name, group, HORIZON);
    for (let next: string | undefined = ''; next !== undefined;) {
      if (signal.aborted) throw abortError(signal);
      const after: string = next;
      const page = await this.#inTransaction(BEGIN_OWN, async (client) => {
        // Two that prune take turns, so that neither puts the horizon back. No handler takes this lock.
        await client.query('SELECT pg_advisory_xact_lock($1::int, $2::int)', lockId);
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

  /** Does `work` in a transaction that excludes all others with one of the marks' lanes. */
  async #holdingLanes(
    begin: string,
    marks: readonly IdempotenceMark[],
    signal: AbortSignal,
    work: (client: Client) => Promise<void>,
  ): Promise<void> {
    await this.#prepareTable();
    const locks = new LaneLocks(this.#table, marks, this.#stallTimeoutMs);
    const deadlineMs = performance.now() + this.#stallTimeoutMs;
    for (let isHolding = false; !isHolding;) {
      if (signal.aborted) throw abortError(signal);
      try {
        await this.#inTransaction(`${begin}; ${locks.statements}`, (client) => {
          isHolding = true;
          return work(client);
        });
      } catch (error) {
        if (isHolding || !isContention(error)) throw error;
        if (performance.now() >= deadlineMs && !signal.aborted)
          await this.#inTransaction(BEGIN_OWN, (client) => locks.endStalledHolders(client));
      }
    }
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
