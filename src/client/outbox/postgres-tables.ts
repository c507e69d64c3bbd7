// An outbox is two tables: its messages, and one row with its name and its relays' lease. They are a stored format.
import { messageOf, OrderMqError } from '../../model/errors.ts';
import {
  INSUFFICIENT_PRIVILEGE,
  type PostgresClient,
  quoteTableName,
  sqlStateOf,
} from '../idempotence/postgres-client.ts';
import { lockIdOf } from '../idempotence/postgres-table.ts';
import type { OutgoingMessage } from '../producer/types.ts';

/** The part of `pg`'s `Client` that `add` uses. */
export type PostgresTransaction = Pick<PostgresClient, 'query'> & {
  /** `I` outside a transaction. Older releases of `pg` do not have it. */
  getTransactionStatus?(): string | null;
};

/** PostgreSQL cuts a name at 63 bytes, and the indexes' suffixes must fit. */
const NAME_BYTES_MAX = 55;

export class OutboxTables {
  /** Quoted for SQL, as is `relay`. */
  readonly messages: string;
  readonly relay: string;
  /** What `add` notifies. It leaves the schema out, which one process may spell and another not. */
  readonly channel: string;
  readonly #definition: string;

  constructor(name: string) {
    this.messages = quoteTableName(name);
    this.relay = quoteTableName(`${name}_relay`);
    this.channel = name.split('.').at(-1)!;
    if (Buffer.byteLength(this.channel) > NAME_BYTES_MAX) {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        `The name of an outbox's table is over ${NAME_BYTES_MAX} bytes`,
      );
    }
    this.#definition = [
      `CREATE TABLE IF NOT EXISTS ${this.messages} (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, ` +
        'id uuid NOT NULL, lane bigint NOT NULL, topic text NOT NULL, envelope json NOT NULL, body bytea NOT NULL, ' +
        'added_at timestamptz NOT NULL DEFAULT now(), error text, refused_at timestamptz);',
      `CREATE INDEX IF NOT EXISTS ${quoteTableName(`${this.channel}_refused`)} ON ${this.messages} (lane) ` +
        'WHERE refused_at IS NOT NULL;',
      `CREATE TABLE IF NOT EXISTS ${this.relay} (only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row), ` +
        'outbox text NOT NULL, holder text NOT NULL, term text NOT NULL, expires_at timestamptz NOT NULL);',
    ].join(' ');
  }

  /**
   * Creates what is missing, in one request. Resolves to whether the tables are there for good: those that the
   * client's open transaction has made go with its rollback.
   */
  async prepare(client: PostgresTransaction): Promise<boolean> {
    const [messages, relay] = [this.messages, this.relay].map((name) => `to_regclass(${literal(name)})`);
    // Even with IF NOT EXISTS, a change takes a right that the role may lack, and fails in a race.
    const create = `BEGIN IF ${messages} IS NULL OR ${relay} IS NULL THEN
      PERFORM pg_advisory_xact_lock(${lockIdOf(this.channel).join()}); ${this.#definition} END IF; END`;
    const findOwn = `SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock'
      AND relation IN (${messages}, ${relay})`;
    const results: unknown = await client
      .query(`DO ${literal(create)}; ${findOwn}`)
      .catch((cause: unknown) => {
        if (sqlStateOf(cause) !== INSUFFICIENT_PRIVILEGE) throw cause;
        const problem = `The outbox cannot prepare its tables (${messageOf(cause)})`;
        throw new OrderMqError(
          'ACCESS_DENIED',
          `${problem}. Have a role that may do so run: ${this.#definition}`,
          {
            cause,
          },
        );
      });
    return (results as { rowCount: number }[])[1]!.rowCount === 0;
  }

  /** Before a relay takes the lease: one that could send rows but not delete them would only be in the way. */
  async checkRelayRights(client: PostgresTransaction): Promise<void> {
    const needs = [
      [this.messages, 'SELECT, UPDATE, DELETE'],
      [this.relay, 'SELECT, INSERT, UPDATE'],
    ] as const;
    const { rows } = await client.query(
      `SELECT DISTINCT format('GRANT %s ON %s TO %I;', rights, name, current_user) AS statement
       FROM (VALUES ($1, $2), ($3, $4)) AS need (name, rights), unnest(string_to_array(rights, ', ')) AS one
       WHERE NOT has_table_privilege(name, one)`,
      needs.flat(),
    );
    if (rows.length === 0) return;
    const grants = (rows as { statement: string }[]).map(({ statement }) => statement).join(' ');
    throw new OrderMqError(
      'ACCESS_DENIED',
      `The outbox's relay lacks rights. Have the tables' owner run: ${grants}`,
    );
  }

  /**
   * The row draws its number only once it has its lane's lock, which lasts until the transaction has ended.
   * So within a lane, the numbers are in commit order.
   */
  async insert(transaction: PostgresTransaction, id: string, message: OutgoingMessage): Promise<void> {
    const { topic, body, ...envelope } = message;
    const [high, low] = lockIdOf(this.channel, topic, message.key ?? '');
    await transaction.query(
      `WITH turn AS (SELECT pg_advisory_xact_lock($2::bigint), pg_notify($6, ''))
       INSERT INTO ${this.messages} (id, lane, topic, envelope, body)
       SELECT $1::uuid, $2::bigint, $3::text, $4::json, $5::bytea FROM turn`,
      [
        id,
        String((BigInt(high!) << 32n) | BigInt(low!)),
        topic,
        JSON.stringify(envelope),
        Buffer.from(body),
        this.channel,
      ],
    );
  }
}

export function messageFrom(topic: string, envelopeJson: string, body: Buffer): OutgoingMessage {
  // A copy made by spreading would cost more than the rest of the send.
  const message = Object(JSON.parse(envelopeJson)) as OutgoingMessage;
  message.topic = topic;
  message.body = body;
  if (message.deliverAt !== undefined) message.deliverAt = new Date(message.deliverAt);
  return message;
}

/** Reads the same whatever `standard_conforming_strings` is. */
function literal(text: string): string {
  return `E'${text.replaceAll(/['\\]/g, '$&$&')}'`;
}
