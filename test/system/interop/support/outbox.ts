import type pg from 'pg';
import { onTestFinished } from 'vitest';
import type {
  OrderMqError,
  OutgoingMessage,
  PostgresOutbox,
  ProducerOptions,
} from '../../../../src/index.ts';
import { testProducer } from '../../../client/producer/stored.ts';

export async function inTransaction<T>(
  pool: pg.Pool,
  work: (client: pg.PoolClient) => Promise<T>,
  end = 'COMMIT',
) {
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    const result = await work(client);
    await client.query(end);
    return result;
  } finally {
    client.release(true);
  }
}

/** Commits them together. A name such as `A1` is a message of the key `A` in "orders". */
export function commit(pool: pg.Pool, outbox: PostgresOutbox, ...messages: (string | OutgoingMessage)[]) {
  return inTransaction(pool, async (client) => {
    const ids = [];
    for (const each of messages) {
      const message = typeof each === 'string' ? { topic: 'orders', key: each[0], body: each } : each;
      ids.push((await outbox.add(client, message)).id);
    }
    return ids;
  });
}

/** Stopped after the test. */
export function testRelay(
  outbox: PostgresOutbox,
  nameServer: string,
  leaseMs = 10_000,
  options?: ProducerOptions,
) {
  const stopper = new AbortController();
  const errors: OrderMqError[] = [];
  const producer = testProducer(nameServer, options);
  const done = outbox.relay(producer, {
    signal: stopper.signal,
    leaseMs,
    onError: (error) => errors.push(error),
  });
  const stop = () => (stopper.abort(), done);
  onTestFinished(() => stop().catch(() => {}));
  return { producer, errors, done, stop };
}

export async function waitingIn(pool: pg.Pool): Promise<string[]> {
  const { rows } = await pool.query<{ body: Buffer }>('SELECT body FROM ordermq_outbox ORDER BY seq');
  return rows.map(({ body }) => body.toString());
}
