// How fast an outbox is relayed, against how fast the same table is filled by batched inserts.
import { randomBytes, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { PostgresOutbox } from '../dist/index.js';
import { startPostgres } from '../test/system/interop/support/postgres.ts';
import { figureOf, printTable, shown } from './support/figures.ts';
import { KEYS, type OrderMq, Producer, startOrderMq } from './support/ordermq.ts';
import { inTurns } from './support/turns.ts';

const ROWS = 30_000;
const BATCH_ROWS = 1000;
const BODY = randomBytes(1024);

const ROW_VALUES = Array.from({ length: BATCH_ROWS }, (_, row) =>
  [1, 2, 3, 4, 5].map((at) => `$${5 * row + at}`),
);
const INSERT = `INSERT INTO ordermq_outbox (id, lane, topic, envelope, body)
  VALUES ${ROW_VALUES.map((values) => `(${values.join()})`).join()}`;

export async function outbox(runs: number): Promise<void> {
  await using postgres = await startPostgres({ syncs: true });
  await using ordermq = await startOrderMq();
  const pool = new pg.Pool({ connectionString: postgres.url });
  try {
    const { topic } = await ordermq.load(0);
    // The first use makes the tables.
    const client = await pool.connect();
    await client.query('BEGIN');
    await new PostgresOutbox(pool).add(client, { topic, body: BODY });
    await client.query('COMMIT').finally(() => client.release());

    const { inserted, relayed } = await inTurns('Filling and relaying an outbox', runs, {
      inserted: () => fill(pool, topic),
      relayed: () => relay(pool, ordermq),
    });
    const { messages } = (await ordermq.admin.listTopics()).find(({ name }) => name === topic)!;
    if (messages !== (runs + 1) * ROWS) throw new Error(`The broker has ${messages} messages`);
    printTable(`An outbox of ${ROWS} rows of ${BODY.length} bytes`, [
      {
        [`Inserted, ${BATCH_ROWS} at a time (rows/s)`]: shown(figureOf(inserted)),
        'Relayed (rows/s)': shown(figureOf(relayed)),
        'Ratio (target: 0.5)': shown(figureOf(relayed.map((rate, run) => rate / inserted[run]!))),
      },
    ]);
  } finally {
    await pool.end();
  }
}

async function fill(pool: pg.Pool, topic: string): Promise<number> {
  await pool.query('TRUNCATE ordermq_outbox');
  const batches = Array.from({ length: ROWS / BATCH_ROWS }, () =>
    ROW_VALUES.flatMap((_, row) => [randomUUID(), row % KEYS, topic, `{"key":"order-${row % KEYS}"}`, BODY]),
  );
  return rateOf(async () => {
    for (const values of batches) await pool.query({ name: 'fill', text: INSERT, values });
  });
}

/** From the relay's start until the last row is stored and deleted. */
async function relay(pool: pg.Pool, { client }: OrderMq): Promise<number> {
  await using producer = new Producer(client);
  const stopper = new AbortController();
  const { rows } = await pool.query<{ last: string }>('SELECT max(seq) AS last FROM ordermq_outbox');
  const hasLast = async () =>
    (await pool.query('SELECT FROM ordermq_outbox WHERE seq = $1', [rows[0]!.last])).rowCount;
  const relaying = new PostgresOutbox(pool).relay(producer, { signal: stopper.signal });
  const rate = await rateOf(async () => {
    while (await hasLast()) await sleep(10);
  });
  stopper.abort();
  await relaying;
  return rate;
}

async function rateOf(work: () => Promise<void>): Promise<number> {
  const startedAtMs = performance.now();
  await work();
  return (1000 * ROWS) / (performance.now() - startedAtMs);
}
