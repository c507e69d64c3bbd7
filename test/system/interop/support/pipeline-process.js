// One part of a pipeline from table to table, as a process that a test can kill and freeze. It prints "started".
import { setTimeout as sleep } from 'node:timers/promises';
import { idempotent, PostgresIdempotenceStore, PostgresOutbox, Producer, PushConsumer } from 'ordermq';
import pg from 'pg';

const [role, nameServer, connectionString] = process.argv.slice(2);
const concurrency = 3;
const pool = new pg.Pool({ connectionString, max: concurrency }).on('error', console.error);
const outbox = new PostgresOutbox(pool);

/** A freeze at a random time seldom falls between a read and its send. SIGUSR2 makes the relay at work stop there. */
function freezeWithRowsInHand() {
  let dueUntilMs = 0;
  process.on('SIGUSR2', () => (dueUntilMs = performance.now() + 300));
  pool.on('connect', (client) => {
    const query = client.query.bind(client);
    client.query = async (...args) => {
      const result = await query(...args);
      if (performance.now() < dueUntilMs && result.rows?.[0]?.body) {
        dueUntilMs = 0;
        process.kill(process.pid, 'SIGSTOP');
      }
      return result;
    };
  });
}

if (role === 'relay') {
  freezeWithRowsInHand();
  console.log('started');
  await outbox.relay(new Producer({ nameServer }), {
    leaseMs: 500,
    onError: console.error,
  });
} else {
  const topic = role === 'booked' ? 'payments' : 'bookings';
  const retry = { delayMs: 20, maxDelayMs: 200 };
  const apply = async ({ key, body }, { transaction }) => {
    const { id, amount } = JSON.parse(body.toString());
    await transaction.query(
      `UPDATE ${role} SET balance = balance + $2, history = history || $3::int WHERE account = $1`,
      [key, amount, id],
    );
    if (role === 'booked') await outbox.add(transaction, { topic: 'bookings', key, body });
  };
  const handler = idempotent(apply, new PostgresIdempotenceStore(pool, { stallTimeoutMs: 1000 }));
  // The broker may be down just now.
  for (;;) {
    try {
      await new PushConsumer({ nameServer, group: role, topic, concurrency, leaseMs: 700, retry }).start(
        handler,
      );
      break;
    } catch (error) {
      if (!error.retryable) throw error;
      await sleep(100);
    }
  }
  console.log('started');
}
