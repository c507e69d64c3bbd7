// A consumer that keeps account balances in PostgreSQL, as a process that a test can kill and freeze.
// It prints "started", and then "begun" each time it is inside a transaction. The type checker covers it.
import { setTimeout as sleep } from 'node:timers/promises';
import {
  idempotent,
  idempotentBatch,
  PostgresIdempotenceStore,
  PushConsumer,
  type ReceivedMessage,
} from 'ordermq';
import pg from 'pg';

const [nameServer, connectionString, mode] = process.argv.slice(2);
const concurrency = 4;
const pool = new pg.Pool({ connectionString, max: concurrency }).on('error', console.error);
const store = new PostgresIdempotenceStore(pool, { stallTimeoutMs: 2000 });
const consumer = new PushConsumer({
  nameServer,
  group: 'ledger',
  topic: 'payments',
  concurrency,
  leaseMs: 700,
  retry: { delayMs: 20, maxDelayMs: 200 },
});

async function book(messages: ReceivedMessage[], transaction: pg.PoolClient): Promise<void> {
  for (const { key, body } of messages) {
    const { sequence, amount } = JSON.parse(body.toString()) as { sequence: number; amount: number };
    await transaction.query(
      'UPDATE accounts SET balance = balance + $2, history = history || $3::int WHERE id = $1',
      [key, amount, sequence],
    );
  }
  console.log('begun');
  await sleep(10);
}

if (mode === 'batches') {
  const handler = idempotentBatch((messages, { transaction }) => book(messages, transaction), store);
  await consumer.startBatch(handler, { maxMessages: 10 });
} else {
  await consumer.start(idempotent((message, { transaction }) => book([message], transaction), store));
}
console.log('started');
