// One row for each entry of the rule. Consumers of an earlier release may share the table: they read and write
// `position` and `applied_at` alone, so those keep their meaning, and a position ahead of `entry` is theirs.
import { createHash } from 'node:crypto';
import { messageOf, OrderMqError } from '../../model/errors.ts';
import type { IdempotenceMark } from './mark.ts';
import { type PostgresClient, sqlStateOf } from './postgres-client.ts';
import {
  CLOCK_SKEW_MS_MAX,
  highestPositionIn,
  type IdempotenceEntries,
  type IdempotenceEntry,
  idempotenceRule,
  withBarePosition,
} from './rule.ts';

const INSUFFICIENT_PRIVILEGE = '42501';

/** All as text, which no type parser of the application's changes. */
interface Row {
  readonly hash: string;
  readonly position: string;
  readonly applied_at_ms: string;
  readonly entry: string | null;
}

export class Table {
  /** Quoted for SQL. */
  readonly name: string;

  constructor(name: unknown) {
    if (typeof name !== 'string' || !/^([^.\0]+\.)?[^.\0]+$/.test(name)) {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        'table must be a name, or a schema and a name with a dot between',
      );
    }
    this.name = `"${name.replaceAll('"', '""').replace('.', '"."')}"`;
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

  async read(client: PostgresClient, mark: IdempotenceMark): Promise<IdempotenceEntries> {
    const names = idempotenceRule.namesOf(mark);
    const hashes = names.map((name) => digestOf(name));
    const { rows } = await client.query(
      `SELECT encode(lane_hash, 'hex') AS hash, position::text, entry::text,
         (extract(epoch FROM applied_at) * 1000)::bigint::text AS applied_at_ms
       FROM ${this.name} WHERE group_name = $1 AND lane_hash = ANY($2)`,
      [mark.group, hashes],
    );
    const entries = new Map((rows as Row[]).map((row) => [row.hash, entryIn(row)]));
    return new Map(names.map((name, index) => [name, entries.get(hashes[index]!.toString('hex'))]));
  }

  async write(client: PostgresClient, group: string, changes: Map<string, IdempotenceEntry>): Promise<void> {
    for (const [name, entry] of changes) {
      await client.query(
        `INSERT INTO ${this.name} (group_name, lane_hash, position, entry) VALUES ($1, $2, $3, $4)
         ON CONFLICT (group_name, lane_hash) DO UPDATE SET position = $3, entry = $4, applied_at = now()`,
        [group, digestOf(name), String(highestPositionIn(entry)), JSON.stringify(entry)],
      );
    }
  }

  async clear(client: PostgresClient, group: string | undefined): Promise<void> {
    await client.query(`DELETE FROM ${this.name} WHERE $1::text IS NULL OR group_name = $1`, [group ?? null]);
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

function entryIn({ entry, position, applied_at_ms }: Row): IdempotenceEntry {
  const written = entry === null ? undefined : (JSON.parse(entry) as IdempotenceEntry);
  return withBarePosition(written, BigInt(position), Number(applied_at_ms) + CLOCK_SKEW_MS_MAX);
}

/** The two numbers of an advisory lock. */
export function lockIdOf(...texts: string[]): number[] {
  const digest = digestOf(...texts);
  return [digest.readUInt32BE(0) >>> 1, digest.readUInt32BE(4) >>> 1];
}

/** Names are hashed because a key may hold NUL, which text cannot, and may be too long for an index. */
function digestOf(...texts: string[]): Buffer {
  return createHash('sha256').update(JSON.stringify(texts)).digest();
}
