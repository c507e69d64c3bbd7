// One part of a pipeline from table to table, as a process that a test can kill and freeze. It prints "started".
import { idempotent, PostgresIdempotenceStore, PostgresOutbox, Producer, PushConsumer } from 'ordermq';
import pg from 'pg';

const [role, nameServer, connectionString] = process.argv.slice(2);
const concurrency = 3;
const pool = new pg.Pool({ connectionString, max: concurrency }).on('error', console.error);
const outbox = new PostgresOutbox(pool);

if (role === 'relay') {
  console.log('started');
  await outbox.relay(new Producer({ nameServer }), {
    leaseMs: 500,
    onError: console.error,
  });
} else {
  const topic = role === 'booked' ? 'payments' : 'bookings';
  const retry = { delayMs: 20, maxDelayMs: 200 };
  const consumer = new PushConsumer({ nameServer, group: role, topic, concurrency, leaseMs: 700, retry });
  const apply = async ({ key, body }, { transaction }) => {
    const { id, amount } = JSON.parse(body.toString());
    await transaction.query(
      `UPDATE ${role} SET balance = balance + $2, history = history || $3::int WHERE account = $1`,
      [key, amount, id],
    );
    if (role === 'booked') await outbox.add(transaction, { topic: 'bookings', key, body });
  };
  await consumer.start(idempotent(apply, new PostgresIdempotenceStore(pool, { stallTimeoutMs: 1000 })));
  console.log('started');
}
