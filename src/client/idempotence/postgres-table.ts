// One row for each entry of the rule. Consumers of an earlier release may share the table: they read and write
// `position` and `applied_at` alone, so those keep their meaning, and a position ahead of `entry` is theirs.
import { hash as hashOf } from 'node:crypto';
import { messageOf, OrderMqError } from '../../model/errors.ts';
import type { IdempotenceMark } from './mark.ts';
import {
  INSUFFICIENT_PRIVILEGE,
  type PostgresClient,
  quoteTableName,
  sqlStateOf,
} from './postgres-client.ts';
import { PRUNE_STEP_ENTRIES, PruneStep } from './pruning.ts';
import {
  CLOCK_SKEW_MS_MAX,
  highestPositionIn,
  HORIZON,
  type IdempotenceEntries,
  type IdempotenceEntry,
  idempotenceRule,
  withBarePosition,
} from './rule.ts';

/** All as text, which no type parser of the application's changes. */
interface Row {
  readonly hash: string;
  readonly position: string;
  readonly applied_at_ms: string;
  readonly entry: string | null;
}

const ROW = `encode(lane_hash, 'hex') AS hash, position::text, entry::text,
  floor(extract(epoch FROM applied_at) * 1000)::bigint::text AS applied_at_ms`;

export class Table {
  /** Quoted for SQL. */
  readonly name: string;
  readonly #heedsHorizon: boolean;

  constructor(name: unknown, heedsHorizon: boolean) {
    this.name = quoteTableName(name);
    this.#heedsHorizon = heedsHorizon;
  }

  /** Creates it, or adds what it lacks. */
  async prepare(client: PostgresClient, lockTimeoutMs: number): Promise<void> {
    // Even with IF NOT EXISTS, a change takes a right that the role may lack, and fails in a race.
    if ((await this.#neededChange(client)) === undefined) return;
    await client.query(`SET LOCAL lock_timeout = ${lockTimeoutMs}`);
    await client.query('SELECT pg_advisory_xact_lock($1::int, $2::int)', lockIdOf(this.name));
    const statement = await this.#neededChange(client);
    if (statement === undefined) return;
    await client.query(statement).catch((cause: unknown) => {
      if (sqlStateOf(cause) !== INSUFFICIENT_PRIVILEGE) throw cause;
      const problem = `The idempotence store cannot prepare its table (${messageOf(cause)})`;
      throw new OrderMqError('ACCESS_DENIED', `${problem}. Have a role that may do so run: ${statement};`, {
        cause,
      });
    });
  }

  /** The marks are of one group. */
  read(client: PostgresClient, marks: readonly IdempotenceMark[]): Promise<IdempotenceEntries> {
    const names = new Set(marks.flatMap((mark) => idempotenceRule.namesOf(mark)));
    if (!this.#heedsHorizon) names.delete(HORIZON);
    return this.#read(client, marks[0]!.group, [...names]);
  }

  /**
   * A statement that locks these entries' rows, and adds blank ones where there are none. All lock in one order, so
   * no two wait for each other. It has no parameters, so that it can share a round trip, and no text but in hex.
   */
  lockRows(group: string, names: readonly string[]): string {
    const hashes = names.map((name) => digestOf(name)).sort();
    return `INSERT INTO ${this.name} (group_name, lane_hash, position)
      SELECT convert_from(decode('${Buffer.from(group).toString('hex')}', 'hex'), 'UTF8'), decode(hash, 'hex'), -1
      FROM unnest('{${hashes.join(',')}}'::text[]) AS hash
      ON CONFLICT (group_name, lane_hash) DO UPDATE SET position = -1 WHERE false`;
  }

  /**
   * In one statement, so that it sees a step of pruning whole or not at all. Each row is looked up by itself: given
   * a long list, and a group that its statistics do not know, the server may read all of the group's rows.
   */
  async #read(client: PostgresClient, group: string, names: string[]): Promise<IdempotenceEntries> {
    const hashes = names.map((name) => digestOf(name));
    const { rows } = await client.query(
      `SELECT ${ROW} FROM unnest($2::text[]) AS wanted, LATERAL (
         SELECT * FROM ${this.name} WHERE group_name = $1 AND lane_hash = decode(wanted, 'hex') LIMIT 1) AS found`,
      [group, hashes],
    );
    const written = (rows as Row[]).filter((row) => !isBlank(row));
    const entries = new Map(written.map((row) => [row.hash, entryIn(row)]));
    return new Map(names.map((name, index) => [name, entries.get(hashes[index]!)]));
  }

  async write(client: PostgresClient, group: string, changes: Map<string, IdempotenceEntry>): Promise<void> {
    if (changes.size === 0) return;
    const rows = [...changes].map(([name, entry]) => ({
      hash: digestOf(name),
      position: String(highestPositionIn(entry)),
      entry,
    }));
    await client.query(
      `INSERT INTO ${this.name} (group_name, lane_hash, position, entry)
       SELECT $1::text, decode(hash, 'hex'), position, entry
       FROM jsonb_to_recordset($2::jsonb) AS change (hash text, position bigint, entry jsonb)
       ON CONFLICT (group_name, lane_hash)
       DO UPDATE SET position = excluded.position, entry = excluded.entry, applied_at = now()`,
      [group, JSON.stringify(rows)],
    );
  }

  async clear(client: PostgresClient, group: string | undefined): Promise<void> {
    await client.query(`DELETE FROM ${this.name} WHERE $1::text IS NULL OR group_name = $1`, [group ?? null]);
  }

  /** The first group whose name sorts after this one. */
  async groupAfter(client: PostgresClient, group: string): Promise<string | undefined> {
    const { rows } = await client.query(
      `SELECT group_name FROM ${this.name} WHERE group_name > $1 ORDER BY group_name LIMIT 1`,
      [group],
    );
    return (rows as { group_name: string }[])[0]?.group_name;
  }

  /**
   * Prunes the page of a group's rows behind the hash `after`, and says where the next begins. It follows the
   * primary key, since an index on `applied_at` would slow every write. Rows that a handler has locked stay.
   */
  async prunePage(
    client: PostgresClient,
    group: string,
    after: string,
    olderThan: Date,
  ): Promise<{ removed: number; next: string | undefined }> {
    const page = await client.query(
      `SELECT encode(lane_hash, 'hex') AS hash FROM ${this.name}
       WHERE group_name = $1 AND lane_hash > decode($2, 'hex') ORDER BY lane_hash LIMIT ${PRUNE_STEP_ENTRIES}`,
      [group, after],
    );
    const next = (page.rows as Row[])[PRUNE_STEP_ENTRIES - 1]?.hash;
    const { rows } = await client.query(
      `SELECT ${ROW} FROM ${this.name}
       WHERE group_name = $1 AND lane_hash = ANY($2) AND lane_hash <> $3 AND applied_at < $4 FOR UPDATE SKIP LOCKED`,
      [group, hashesOf(page.rows as Row[]), Buffer.from(digestOf(HORIZON), 'hex'), olderThan.toISOString()],
    );
    const step = new PruneStep(olderThan);
    const taken = (rows as Row[]).filter((row) => step.takes(entryIn(row), Number(row.applied_at_ms)));
    if (taken.length > 0) {
      await client.query(`DELETE FROM ${this.name} WHERE group_name = $1 AND lane_hash = ANY($2)`, [
        group,
        hashesOf(taken),
      ]);
      const found = await this.#read(client, group, [HORIZON]);
      await this.write(client, group, step.changes(found.get(HORIZON)));
    }
    return { removed: taken.filter((row) => !isBlank(row)).length, next };
  }

  async #neededChange(client: PostgresClient): Promise<string | undefined> {
    const { rows } = await client.query(
      'SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass($1) AND NOT attisdropped',
      [this.name],
    );
    const columns = (rows as { attname: string }[]).map(({ attname }) => attname);
    if (columns.includes('entry')) return undefined;
    if (columns.length > 0) return `ALTER TABLE ${this.name} ADD COLUMN IF NOT EXISTS entry jsonb`;
    return (
      `CREATE TABLE IF NOT EXISTS ${this.name} (group_name text NOT NULL, lane_hash bytea NOT NULL, ` +
      'position bigint NOT NULL, applied_at timestamptz NOT NULL DEFAULT now(), entry jsonb, ' +
      'PRIMARY KEY (group_name, lane_hash))'
    );
  }
}

function hashesOf(rows: Row[]): Buffer[] {
  return rows.map(({ hash }) => Buffer.from(hash, 'hex'));
}

/** It was only made to be locked. */
function isBlank({ entry, position }: Row): boolean {
  return entry === null && position === '-1';
}

function entryIn({ entry, position, applied_at_ms }: Row): IdempotenceEntry {
  const written = entry === null ? undefined : (JSON.parse(entry) as IdempotenceEntry);
  return withBarePosition(written, BigInt(position), Number(applied_at_ms) + CLOCK_SKEW_MS_MAX);
}

/** The two numbers of an advisory lock. */
export function lockIdOf(...texts: string[]): number[] {
  const digest = Buffer.from(digestOf(...texts), 'hex');
  return [digest.readUInt32BE(0) >>> 1, digest.readUInt32BE(4) >>> 1];
}

/** In hex. Names are hashed because a key may hold NUL, which text cannot, and may be too long for an index. */
function digestOf(...texts: string[]): string {
  return hashOf('sha256', JSON.stringify(texts));
}
