// A consumer that keeps account balances in PostgreSQL, as a process that a test can kill and freeze.
// It prints "started", and then "begun" each time it is inside a transaction. The type checker covers it.
import { setTimeout as sleep } from 'node:timers/promises';
import { idempotent, PostgresIdempotenceStore, PushConsumer } from 'ordermq';
import pg from 'pg';

const [nameServer, connectionString] = process.argv.slice(2);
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

await consumer.start(
  idempotent(async ({ key, body }, { transaction }) => {
    const { sequence, amount } = JSON.parse(body.toString()) as { sequence: number; amount: number };
    await (transaction satisfies pg.PoolClient).query(
      'UPDATE accounts SET balance = balance + $2, history = history || $3::int WHERE id = $1',
      [key, amount, sequence],
    );
    console.log('begun');
    await sleep(10);
  }, store),
);
console.log('started');
