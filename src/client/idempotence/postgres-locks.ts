// A lane is held by locking its row. An advisory lock for each would not do: by default the whole server has room
// for a few thousand, and a few batches would take them all.
//
// A row does not show who has locked it, so a holder also takes one shared advisory lock, as a badge: that of its
// lane, or of its group if it has several. An earlier release locks a lane's badge exclusively, and then its row.
import type { IdempotenceMark } from './mark.ts';
import { type PostgresClient, sqlStateOf } from './postgres-client.ts';
import { lockIdOf, type Table } from './postgres-table.ts';

/** One wait for a lock. Nothing can abort it. */
const WAIT_MS_MAX = 250;

/** A lock's timeout, a deadlock, and a row that changed after the snapshot of a stricter isolation level. */
const CONTENTION: ReadonlySet<unknown> = new Set(['55P03', '40P01', '40001']);

/** Whether `LaneLocks.statements` may succeed in a new transaction. */
export function isContention(error: unknown): boolean {
  return CONTENTION.has(sqlStateOf(error));
}

export class LaneLocks {
  readonly #table: Table;
  readonly #group: string;
  readonly #lanes: readonly string[];
  readonly #stallTimeoutMs: number;

  constructor(table: Table, marks: readonly IdempotenceMark[], stallTimeoutMs: number) {
    this.#table = table;
    this.#group = marks[0]!.group;
    this.#lanes = [...new Set(marks.map(({ lane }) => lane))];
    this.#stallTimeoutMs = stallTimeoutMs;
  }

  /** They take the locks until the transaction ends, and leave the session's own `lock_timeout` to the handler. */
  get statements(): string {
    const badge = this.#lanes.length === 1 ? this.#badgeOf(this.#lanes[0]!) : this.#badgeOf();
    return `SELECT set_config('ordermq.lock_timeout', current_setting('lock_timeout'), true);
      SET LOCAL lock_timeout = ${Math.ceil(Math.min(WAIT_MS_MAX, this.#stallTimeoutMs / 4))};
      SELECT pg_advisory_xact_lock_shared(${badge.join(', ')});
      ${this.#table.lockRows(this.#group, this.#lanes)};
      SELECT set_config('lock_timeout', current_setting('ordermq.lock_timeout'), true)`;
  }

  /** A holder that keeps its session busy is alive: by queue, one key can have a handler in each of two queues. */
  async endStalledHolders(client: PostgresClient): Promise<void> {
    const badges = [this.#badgeOf(), ...this.#lanes.map((lane) => this.#badgeOf(lane))];
    await client.query(
      `SELECT pg_terminate_backend(pid) FROM pg_locks
       WHERE locktype = 'advisory' AND granted AND objsubid = 2 AND classid || ' ' || objid = ANY($1)
       AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
       AND pid NOT IN (SELECT pid FROM pg_stat_activity
                       WHERE state_change > clock_timestamp() - $2::int * interval '1 millisecond')`,
      [badges.map((badge) => badge.join(' ')), this.#stallTimeoutMs],
    );
  }

  #badgeOf(...lane: [] | [string]): number[] {
    return lockIdOf(this.#table.name, this.#group, ...lane);
  }
}
