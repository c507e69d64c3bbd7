import { randomBytes, randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Admin, idempotent, PostgresIdempotenceStore, Producer, PushConsumer } from '../../../src/index.ts';
import { testBroker } from '../../support/broker.ts';
import { Child } from '../../support/child.ts';
import { useEntries } from './support/entries.ts';

const LEDGER_CONSUMER = fileURLToPath(new URL('support/ledger-consumer.ts', import.meta.url));
const subscription = { group: 'ledger', topic: 'payments' };

const database = useEntries();
const { write, entries, newPool } = database;

function apply(
  store,
  { lane = 'a', position = 1n, group = 'g', signal = new AbortController().signal },
  work,
) {
  return store.applyOnce({ group, lane, position }, work, signal);
}

/** Starts a transaction that writes `entry` and then does `stall`. Resolves once it has written. */
function stalled(store, mark, entry, stall) {
  return new Promise((resolve) => {
    const outcome = apply(store, mark, async (client) => {
      await write(client, entry);
      resolve({ outcome });
      await stall(client);
    }).catch((error) => error);
  });
}

function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

async function clientsOf({ address: nameServer }) {
  const clients = { admin: new Admin({ nameServer }), producer: new Producer({ nameServer }) };
  onTestFinished(() => Promise.all([clients.admin.close(), clients.producer.close()]));
  const lag = async () => (await clients.admin.describeGroup(subscription.group)).topics[0].lag;
  return { ...clients, lag };
}

describe('the store', () => {
  test('takes any key, and tells groups, lanes and large positions apart', async () => {
    const store = new PostgresIdempotenceStore(database.pool, { table: 'public.odd "name"; --' });
    const lanes = [
      'a',
      'a\0',
      'a\0b',
      "'; --",
      '订单',
      '\ud800',
      '\ud801',
      randomBytes(8000).toString('hex'),
    ];
    const marks = [
      ...lanes.map((lane) => ({ lane, position: 2n ** 53n })),
      { position: 2n ** 53n + 1n },
      { group: 'Group B' },
    ];
    for (const mark of [...marks, ...marks]) await apply(store, mark, (client) => write(client, 'x'));
    expect(await entries()).toHaveLength(marks.length);
  });

  test('stores that start together apply a message once', async () => {
    const stores = Array.from({ length: 8 }, () => new PostgresIdempotenceStore(database.pool));
    await Promise.all(stores.map((store) => apply(store, {}, (client) => write(client, 'x'))));
    expect(await entries()).toEqual(['x']);
  });

  test('keeps neither change nor position after a throw, a swallowed SQL error or an abort', async () => {
    const store = new PostgresIdempotenceStore(database.pool);
    const controller = new AbortController();
    const endings = [
      [() => Promise.reject(new Error('declined')), 'declined'],
      [(client) => client.query('SELECT 1 / 0').catch(() => {}), 'rolled the transaction back'],
      [() => controller.abort(), 'aborted'],
    ];
    for (const [end, problem] of endings) {
      const { outcome } = await stalled(store, { signal: controller.signal }, 'lost', end);
      expect((await outcome).message).toContain(problem);
    }
    await apply(store, {}, (client) => write(client, 'kept'));
    expect(await entries()).toEqual(['kept']);
  });

  test('ends a frozen transaction, which then cannot commit', async () => {
    const store = new PostgresIdempotenceStore(database.pool, { stallTimeoutMs: 1000 });
    const thaw = gate();
    const former = await stalled(store, {}, 'former', async ({ connection: { stream } }) => {
      stream.cork();
      await thaw.opened;
    });
    // This waits for the frozen transaction's lock, with no next holder to end it.
    await database.pool.query('TRUNCATE entries');
    await apply(store, {}, (client) => write(client, 'next'));
    thaw.open();
    expect((await former.outcome).message).toContain('idle-in-transaction');
    expect(await entries()).toEqual(['next']);
  });

  test('takes a lane from a holder that froze in the middle of a statement', async () => {
    const store = new PostgresIdempotenceStore(database.pool, { stallTimeoutMs: 1000 });
    let socket;
    const former = await stalled(store, {}, 'former', (client) => {
      socket = client.connection.stream.pause();
      return client.query("SELECT repeat('x', 1000000) FROM generate_series(1, 200)");
    });
    await apply(store, {}, (client) => write(client, 'next'));
    socket.resume();
    expect(await former.outcome).toBeInstanceOf(Error);
    expect(await entries()).toEqual(['next']);
  });

  test('needs no right to create, if its table is there', async () => {
    await new PostgresIdempotenceStore(database.pool).clear();
    await database.pool.query(`
      CREATE ROLE worker LOGIN;
      GRANT USAGE ON SCHEMA public TO worker;
      GRANT SELECT, INSERT, UPDATE ON ordermq_applied TO worker`);
    const workerPool = newPool({ user: 'worker' });
    await apply(new PostgresIdempotenceStore(workerPool), {}, () => write(database.pool, 'x'));
    expect(await entries()).toEqual(['x']);
  });
});

test('a replay is dropped until the store is cleared, and a redriven dead letter is applied', async () => {
  const broker = await testBroker();
  const { admin, producer, lag } = await clientsOf(broker);
  const store = new PostgresIdempotenceStore(database.pool);
  for (const body of ['1', '2', '3']) await producer.send({ topic: 'payments', key: 'a', body });

  let refused = '2';
  let deliveries = 0;
  const handler = idempotent(async ({ body }, { transaction }) => {
    await write(transaction, body.toString());
    if (body.toString() === refused) throw new Error('refused');
  }, store);
  const retry = { maxAttempts: 1, onExhausted: 'dead-letter' };
  const consumer = new PushConsumer({ nameServer: broker.address, ...subscription, retry, onNotice() {} });
  onTestFinished(() => consumer.close());
  await consumer.start((message, context) => (deliveries++, handler(message, context)));
  await expect.poll(lag).toBe(0);
  expect(await entries()).toEqual(['1', '3']);

  refused = undefined;
  await admin.redriveDeadLetters({ group: subscription.group });
  await expect.poll(entries).toEqual(['1', '3', '2']);
  await expect.poll(lag).toBe(0);

  deliveries = 0;
  await admin.resetGroup({ ...subscription, to: 'first' });
  await expect.poll(lag).toBe(0);
  expect(deliveries).toBeGreaterThanOrEqual(3);
  expect(await entries()).toEqual(['1', '3', '2']);

  await store.clear('ledger');
  await admin.resetGroup({ ...subscription, to: 'first' });
  await expect.poll(async () => (await entries()).slice(3, 6)).toEqual(['1', '2', '3']);
});

const seed = Number(process.env.SEED ?? randomInt(2 ** 31));

// It starts eleven processes, which takes minutes on a crowded machine.
test(
  `balances are exact while consumers, one with batches, are killed and frozen (SEED=${seed})`,
  { timeout: 600_000 },
  async () => {
    const broker = await testBroker();
    const { producer, lag } = await clientsOf(broker);
    const randoms = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 50_000 });
    const below = (bound) => randoms.pop() % bound;

    const accounts = Array.from({ length: 20 }, (_, id) => ({
      id: `account-${10 + id}`,
      balance: 0,
      history: [],
    }));
    await database.pool.query(
      "CREATE TABLE accounts (id text PRIMARY KEY, balance int DEFAULT 0, history int[] DEFAULT '{}')",
    );
    await database.pool.query('INSERT INTO accounts (id) SELECT unnest($1::text[])', [
      accounts.map(({ id }) => id),
    ]);
    const pay = () => {
      const account = accounts[below(accounts.length)];
      const payment = { sequence: account.history.length, amount: below(2001) - 1000 };
      account.balance += payment.amount;
      account.history.push(payment.sequence);
      return producer.send({ topic: 'payments', key: account.id, body: JSON.stringify(payment) });
    };

    const startConsumer = async (index) => {
      const child = new Child(process.execPath, [
        '--import',
        'tsx',
        LEDGER_CONSUMER,
        broker.address,
        database.url,
        index === 0 ? 'batches' : 'messages',
      ]);
      onTestFinished(() => child.kill());
      await child.waitForLine(/^started$/);
      return child;
    };
    const consumers = await Promise.all([0, 1, 2].map(startConsumer));

    /** Keeps payments coming until the consumer is in a transaction, so that no blow lands on an idle one. */
    const catchAtWork = async (consumer) => {
      const begun = consumer.waitForLine(/^begun$/);
      do await Promise.all(Array.from({ length: 200 }, pay));
      while (!(await Promise.race([begun, sleep(1000)])));
      await sleep(below(15));
    };

    for (let round = 0; round < 16; round++) {
      const index = below(consumers.length);
      await catchAtWork(consumers[index]);
      if (round % 2 === 0) {
        await consumers[index].kill();
        consumers[index] = await startConsumer(index);
      } else {
        // Some freezes end within the lease, some after it, and some after the store's own timeout.
        consumers[index].signal('SIGSTOP');
        await sleep(300 + below(3000));
        consumers[index].signal('SIGCONT');
      }
    }

    await expect.poll(lag).toBe(0);
    expect((await database.pool.query('SELECT * FROM accounts ORDER BY id')).rows).toEqual(accounts);
  },
);
