// An order service, from HTTP request to ledger. See docs/order-service.md. It needs the package `pg`, and a
// PostgreSQL in which it may create the tables `orders` and `ledger`.
//
//     In a clone: npm run build && DATABASE_URL=postgres://… npx tsx examples/order-service/main.ts
//     Installed:  DATABASE_URL=postgres://… npx tsx node_modules/ordermq/examples/order-service/main.ts
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Admin, idempotent, PostgresIdempotenceStore, PostgresOutbox, Producer, PushConsumer } from 'ordermq';
import pg from 'pg';

const { DATABASE_URL, PORT = '3000' } = process.env;
// Only the message: pg passes its whole client along with the error.
const logError = ({ message }: Error): void => console.error(`PostgreSQL: ${message}`);
const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', logError);
await pool.query(`
  CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, cents int NOT NULL, state text NOT NULL);
  CREATE TABLE IF NOT EXISTS ledger (line serial PRIMARY KEY, order_id text, event text, cents int)`);
const outbox = new PostgresOutbox(pool);

// 1. A request changes its order and adds its event, in one transaction. Repeated, it changes nothing.
const STEPS = {
  created: "INSERT INTO orders VALUES ($1, $2, 'created') ON CONFLICT DO NOTHING RETURNING cents",
  paid: "UPDATE orders SET state = 'paid' WHERE (id, cents, state) = ($1, $2, 'created') RETURNING cents",
  refunded:
    "UPDATE orders SET state = 'refunded' WHERE (id, cents, state) = ($1, $2, 'paid') RETURNING cents",
};

async function takeStep(id: string, step: keyof typeof STEPS, cents: number): Promise<boolean> {
  const client = await pool.connect();
  client.on('error', logError);
  let hasCommitted = false;
  try {
    await client.query('BEGIN');
    const isTaken = (await client.query(STEPS[step], [id, cents])).rowCount === 1;
    if (isTaken)
      await outbox.add(client, { topic: 'orders', key: id, tag: step, body: JSON.stringify({ cents }) });
    await client.query('COMMIT');
    hasCommitted = true;
    return isTaken;
  } finally {
    // To close a connection rolls its transaction back.
    client.off('error', logError).release(!hasCommitted);
  }
}

const server = createServer(({ method, url = '' }, response) => {
  const [, id, step, cents] =
    /^\/orders\/([\w-]{1,64})\/(created|paid|refunded)\?cents=(\d{1,9})$/.exec(url) ?? [];
  if (method !== 'POST' || !id) return void response.writeHead(404).end();
  takeStep(id, step as keyof typeof STEPS, Number(cents)).then(
    (isTaken) => response.writeHead(isTaken ? 204 : 409).end(),
    (error) => (console.error(error), response.writeHead(500).end()),
  );
});

// 2. The ledger gets each event once, and those of an order in the order they were committed.
await using admin = new Admin();
await admin.createTopic('orders');
const consumer = new PushConsumer({ group: 'ledger', topic: 'orders', concurrency: 4 });
await consumer.start(
  idempotent(async ({ key, tag, body }, { transaction }) => {
    const { cents } = JSON.parse(body.toString()) as { cents: number };
    const received = tag === 'paid' ? cents : tag === 'refunded' ? -cents : 0;
    await transaction.query('INSERT INTO ledger (order_id, event, cents) VALUES ($1, $2, $3)', [
      key,
      tag,
      received,
    ]);
  }, new PostgresIdempotenceStore(pool)),
);

await once(server.listen(Number(PORT), '127.0.0.1'), 'listening');
console.log(`Listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);

// 3. The relay publishes what is committed, until the service is told to stop.
const stopper = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stopper.abort());
await using producer = new Producer();
await outbox.relay(producer, { signal: stopper.signal });

await Promise.all([once(server.close(), 'close'), consumer.close()]);
await pool.end();
