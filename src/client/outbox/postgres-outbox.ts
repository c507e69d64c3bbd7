import { OrderMqError } from '../../model/errors.ts';
import { type PostgresClient, type PostgresPool, sqlStateOf } from '../idempotence/postgres-client.ts';
import { checkOptionNames, type OptionNames } from '../options.ts';
import { toStorable } from '../producer/content.ts';
import type { Producer } from '../producer/producer.ts';
import type { OutgoingMessage } from '../producer/types.ts';
import { activeTraceProperties } from '../tracing.ts';
import { PostgresSession } from './postgres-session.ts';
import { OutboxTables, type PostgresTransaction } from './postgres-tables.ts';
import { Relay, type RelayOptions } from './relay.ts';

export interface PostgresOutboxOptions {
  /** `name` or `schema.name`. It is created on first use, with `name_relay` beside it. Default: `ordermq_outbox`. */
  table?: string | undefined;
}

const OPTIONS: OptionNames<PostgresOutboxOptions> = { table: true };

const UNDEFINED_TABLE = '42P01';

/** Messages that commit with your own rows. Each is then published once, in its key's commit order. */
export class PostgresOutbox {
  readonly #pool: PostgresPool<PostgresClient>;
  readonly #tables: OutboxTables;
  #hasTables = false;

  constructor(pool: PostgresPool<PostgresClient>, options: PostgresOutboxOptions = {}) {
    checkOptionNames('PostgresOutbox', options, OPTIONS);
    if (typeof pool?.connect !== 'function' || 'escapeLiteral' in pool) {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        'PostgresOutbox takes a pool of connections, such as a pg.Pool',
      );
    }
    const { table = 'ordermq_outbox' } = options;
    this.#pool = pool;
    this.#tables = new OutboxTables(table);
  }

  /**
   * Writes the message in your open transaction, and resolves to the `id` that consumers will see. It waits for
   * any other transaction that has added to the same topic and key.
   */
  async add(transaction: PostgresTransaction, message: OutgoingMessage): Promise<{ id: string }> {
    if (typeof transaction?.query !== 'function' || 'idleCount' in transaction) {
      const problem =
        'add takes the client that runs your transaction. Through a pool, the message would commit alone';
      throw new OrderMqError('INVALID_ARGUMENT', problem);
    }
    if (transaction.getTransactionStatus?.() === 'I') {
      const problem =
        'add needs an open transaction, or the message would commit alone. Await BEGIN on this client first';
      throw new OrderMqError('INVALID_ARGUMENT', problem);
    }
    const { id, storable } = toStorable(message, activeTraceProperties());
    try {
      // Nothing is awaited first, so neither statement can slip behind the caller's ROLLBACK. Nor do they take
      // another connection: every one of the pool's may be in a transaction that waits here.
      const [hasTables] = await Promise.all([
        this.#hasTables || this.#tables.prepare(transaction),
        this.#tables.insert(transaction, id, storable),
      ]);
      this.#hasTables = hasTables;
    } catch (error) {
      if (sqlStateOf(error) === UNDEFINED_TABLE) this.#hasTables = false;
      throw error;
    }
    return { id };
  }

  /**
   * Publishes what is committed, until `signal` aborts, and rides out outages of the database and the broker.
   * Any number may run, and one works. Each keeps one of the pool's connections.
   */
  async relay(producer: Producer, options: RelayOptions = {}): Promise<void> {
    await new Relay(
      (events) => PostgresSession.open(this.#pool, this.#tables, events),
      producer,
      options,
    ).run();
  }
}
