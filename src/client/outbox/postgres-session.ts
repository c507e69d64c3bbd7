import { messageOf, OrderMqError } from '../../model/errors.ts';
import { MIB } from '../../model/limits.ts';
import { ROUND_MESSAGES_MAX } from '../../model/relayed-send.ts';
import { type PostgresClient, type PostgresPool, quoteTableName } from '../idempotence/postgres-client.ts';
import { abortable } from '../transport/waiting.ts';
import { messageFrom, type OutboxTables } from './postgres-tables.ts';
import type { Lease, OutboxRow, OutboxSession, SessionEvents } from './session.ts';

/** A single message may take a round past it. */
const ROUND_BYTES = 16 * MIB;
/** A connection that is silent for this long is given up. */
const SILENCE_MS = 60_000;

/**
 * Whatever the application's defaults are, the relay must not fail its serializable transactions, and a delete
 * must outlast a crash. A table that is mostly empty has statistics that suggest a full scan for each round.
 */
const SETTINGS = `SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
  SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`;

const LEASE_END = "clock_timestamp() + $2::int * interval '1 millisecond'";

type Listening = PostgresClient & { on(event: 'notification', listener: () => void): unknown };

/** All as text, which no type parser of the application's changes. */
type StoredRow = Record<'seq' | 'id' | 'lane' | 'topic' | 'envelope' | 'body', string>;

export class PostgresSession implements OutboxSession {
  readonly #client: PostgresClient;
  readonly #tables: OutboxTables;
  readonly #ended = new AbortController();
  #lastTurn: Promise<unknown> = Promise.resolve();

  static async open(
    pool: PostgresPool<PostgresClient>,
    tables: OutboxTables,
    events: SessionEvents,
  ): Promise<PostgresSession> {
    const client = await pool.connect().catch((cause: unknown) => Promise.reject(failure(cause)));
    const session = new PostgresSession(client, tables, events);
    try {
      await session.#query(SETTINGS);
      await session.#inTurn(() => tables.prepare(client));
      await session.#inTurn(() => tables.checkRelayRights(client));
      return session;
    } catch (error) {
      session.close();
      throw error;
    }
  }

  private constructor(client: PostgresClient, tables: OutboxTables, events: SessionEvents) {
    this.#client = client;
    this.#tables = tables;
    client.on('error', (cause) => events.onLost(failure(cause)));
    (client as Listening).on('notification', () => events.onAdded());
  }

  /** The database's name is part of the outbox's, so that one made from a template has its own. */
  async acquire({ holder, term, leaseMs }: Lease): Promise<string | undefined> {
    const [row] = await this.#query<{ outbox: string }>(
      `INSERT INTO ${this.#tables.relay} AS lease (outbox, holder, term, expires_at) VALUES ($1, $3, $1, ${LEASE_END})
       ON CONFLICT (only_row) DO UPDATE SET holder = $3, term = $1, expires_at = excluded.expires_at
       WHERE lease.holder = $3 OR lease.expires_at < clock_timestamp()
       RETURNING outbox || ' ' || current_database() AS outbox`,
      [term, leaseMs, holder],
    );
    if (row) await this.#query(`LISTEN ${quoteTableName(this.#tables.channel)}`);
    return row?.outbox;
  }

  async renew({ term, leaseMs }: Lease): Promise<boolean> {
    const renewed = await this.#query(
      `UPDATE ${this.#tables.relay} SET expires_at = ${LEASE_END} WHERE term = $1 RETURNING term`,
      [term, leaseMs],
    );
    return renewed.length > 0;
  }

  async release(lease: Lease): Promise<void> {
    await this.renew({ ...lease, leaseMs: 0 });
  }

  readReady(except: readonly OutboxRow[]): Promise<OutboxRow[]> {
    const refused = `SELECT FROM ${this.#tables.messages} WHERE lane = waiting.lane AND refused_at IS NOT NULL`;
    return this.#read(`NOT EXISTS (${refused}) AND seq NOT IN (SELECT unnest($1::bigint[]))`, 'seq', [
      seqsOf(except),
    ]);
  }

  /** On a global topic a refusal fails the rest of its round, so the rows must take turns at being first. */
  readRefused(): Promise<OutboxRow[]> {
    return this.#read('refused_at IS NOT NULL', 'refused_at, seq');
  }

  /** By the id too, since a relay may wake from a freeze to a table whose numbers have begun again. */
  async delete(rows: readonly OutboxRow[]): Promise<void> {
    await this.#query(
      `DELETE FROM ${this.#tables.messages} AS waiting USING unnest($1::bigint[], $2::uuid[]) AS stored (seq, id)
       WHERE (waiting.seq, waiting.id) = (stored.seq, stored.id)`,
      keysOf(rows),
    );
  }

  async deleteByIds(ids: readonly string[]): Promise<void> {
    await this.#query(`DELETE FROM ${this.#tables.messages} WHERE id = ANY($1::uuid[])`, [ids]);
  }

  async markRefused(refusals: readonly { row: OutboxRow; error: Error }[]): Promise<void> {
    await this.#query(
      `UPDATE ${this.#tables.messages} AS waiting SET error = refused.error, refused_at = now()
       FROM unnest($1::bigint[], $2::uuid[], $3::text[]) AS refused (seq, id, error)
       WHERE (waiting.seq, waiting.id) = (refused.seq, refused.id)`,
      [...keysOf(refusals.map(({ row }) => row)), refusals.map(({ error }) => error.message)],
    );
  }

  /** The connection has settings and a LISTEN, so it does not go back to the pool. */
  close(): void {
    if (this.#ended.signal.aborted) return;
    this.#ended.abort(failure('the connection was given up'));
    this.#client.release(true);
  }

  async #read(condition: string, order: string, values?: unknown[]): Promise<OutboxRow[]> {
    const rows = await this.#query<StoredRow>(
      `SELECT seq::text, encode(uuid_send(id), 'hex') AS id, lane::text, topic, envelope::text,
         encode(body, 'base64') AS body
       FROM (SELECT *, sum(size) OVER (ORDER BY ${order} ROWS UNBOUNDED PRECEDING) - size AS bytes_before
             FROM (SELECT *, octet_length(body) + octet_length(envelope::text) AS size
                   FROM ${this.#tables.messages} AS waiting WHERE ${condition}
                   ORDER BY ${order} LIMIT ${ROUND_MESSAGES_MAX}) AS oldest) AS sized
       WHERE bytes_before < ${ROUND_BYTES} ORDER BY bytes_before`,
      values,
    );
    return rows.map(({ seq, id, lane, topic, envelope, body }) => ({
      seq,
      id: id.toUpperCase(),
      lane,
      message: messageFrom(topic, envelope, Buffer.from(body, 'base64')),
    }));
  }

  async #query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    return (await this.#inTurn(() => this.#client.query(text, values))).rows as Row[];
  }

  /** The lease is renewed beside the rounds, and a client takes one statement at a time. */
  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const turn = this.#lastTurn.then(async () => {
      this.#ended.signal.throwIfAborted();
      const timer = setTimeout(() => this.close(), SILENCE_MS);
      try {
        return await abortable(work(), this.#ended.signal);
      } catch (error) {
        throw error instanceof OrderMqError ? error : failure(error);
      } finally {
        clearTimeout(timer);
      }
    });
    this.#lastTurn = turn.catch(() => {});
    return turn;
  }
}

/** As an array's literal, which `pg` would take longer to quote. */
function seqsOf(rows: readonly OutboxRow[]): string {
  return `{${rows.map(({ seq }) => seq).join()}}`;
}

function keysOf(rows: readonly OutboxRow[]): string[] {
  return [seqsOf(rows), `{${rows.map(({ id }) => id).join()}}`];
}

function failure(cause: unknown): OrderMqError {
  return new OrderMqError('UNAVAILABLE', `PostgreSQL failed the outbox's relay: ${messageOf(cause)}`, {
    cause,
  });
}
