// accounts → outbox → "payments" → booked → outbox → "bookings" → ledger
import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { PostgresOutbox } from '../../../src/index.ts';
import { storedByKey } from '../../client/producer/stored.ts';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { Child } from '../../support/child.ts';
import { useEntries } from './support/entries.ts';

const PROGRAM = fileURLToPath(new URL('support/pipeline-process.js', import.meta.url));
const ACCOUNTS = ['a', 'b', 'c', 'd'];
const WRITERS = 8;
const BLOWS = { relay: 16, consumer: 8, broker: 4 };

const database = useEntries();
const seed = Number(process.env.SEED ?? randomInt(2 ** 31));

test(
  `a pipeline is exact and in commit order while its every part is killed and frozen (SEED=${seed})`,
  { timeout: 600_000 },
  async () => {
    const randoms = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 10_007 });
    let drawn = 0;
    const below = (bound) => randoms[drawn++ % randoms.length] % bound;
    const broker = await testBrokerProcess();
    const pool = database.newPool({ max: WRITERS });
    const outbox = new PostgresOutbox(pool);
    for (const table of ['accounts', 'booked', 'ledger']) {
      await pool.query(
        `CREATE TABLE ${table} (account text, balance int DEFAULT 0, history int[] DEFAULT '{}')`,
      );
      await pool.query(`INSERT INTO ${table} (account) SELECT unnest($1::text[])`, [ACCOUNTS]);
    }
    const rowsOf = async (table) => (await database.pool.query(`SELECT * FROM ${table} ORDER BY 1`)).rows;

    const counts = { begun: 0, rolledBack: 0 };
    let isOver = false;
    async function write() {
      const client = await pool.connect();
      for (; !isOver; await sleep(below(100))) {
        const [key, id, amount] = [ACCOUNTS[below(ACCOUNTS.length)], ++counts.begun, below(2001) - 1000];
        await client.query('BEGIN');
        await outbox.add(client, { topic: 'payments', key, body: JSON.stringify({ id, amount }) });
        await sleep(below(20));
        // Last, so that the row's lock records the order of the commits, and does not bring it about.
        await client.query(
          'UPDATE accounts SET balance = balance + $2, history = history || $3::int WHERE account = $1',
          [key, amount, id],
        );
        const rollsBack = below(5) === 0;
        if (rollsBack) counts.rolledBack++;
        await client.query(rollsBack ? 'ROLLBACK' : 'COMMIT');
      }
      client.release();
    }

    async function start(role) {
      const child = new Child(process.execPath, [PROGRAM, role, broker.address, database.url]);
      onTestFinished(() => child.kill());
      await child.waitForLine(/^started$/);
      return child;
    }
    const startAll = (roles) => Promise.all(roles.map(async (role) => ({ role, child: await start(role) })));
    const relays = await startAll(['relay', 'relay']);
    const consumers = await startAll(['booked', 'booked', 'ledger', 'ledger']);

    /** Some freezes end within the lease, and most after it. */
    async function strike(parts, blows) {
      for (let blow = 0; blow < blows; blow++) {
        await sleep(below(8000 / blows));
        const part = parts[below(parts.length)];
        if (parts === relays && blow % 2 === 0) {
          for (const { child } of relays) child.signal('SIGUSR2');
          await sleep(1500);
          for (const { child } of relays) child.signal('SIGCONT');
        } else if (below(3) === 0) {
          await part.child.kill();
          part.child = await start(part.role);
        } else {
          part.child.signal('SIGSTOP');
          await sleep(200 + below(1500));
          part.child.signal('SIGCONT');
        }
      }
    }
    async function strikeBroker() {
      for (let blow = 0; blow < BLOWS.broker; blow++) {
        await sleep(1000 + below(4000));
        broker.freeze();
        await sleep(below(1000));
        if (blow % 2 === 0) await broker.restart();
        else broker.thaw();
      }
    }

    const writers = Promise.all(Array.from({ length: WRITERS }, write));
    const blows = Promise.all([
      strike(relays, BLOWS.relay),
      strike(consumers, BLOWS.consumer),
      strikeBroker(),
    ]);
    await Promise.race([writers, blows]).finally(() => (isOver = true));
    await writers;

    const accounts = await rowsOf('accounts');
    const lengthOf = (rows) => rows.flatMap(({ history }) => history).length;
    expect(lengthOf(accounts)).toBe(counts.begun - counts.rolledBack);
    expect(counts.rolledBack).toBeGreaterThan(20);
    await expect
      .poll(async () => lengthOf(await rowsOf('ledger')), { timeout: 240_000 })
      .toBeGreaterThanOrEqual(lengthOf(accounts));
    await expect.poll(() => rowsOf('ordermq_outbox')).toEqual([]);

    for (const topic of ['payments', 'bookings']) {
      const stored = await storedByKey(broker.address, topic);
      const ids = ACCOUNTS.map((account) => stored[account].map((body) => JSON.parse(body).id));
      expect(ids, topic).toEqual(accounts.map(({ history }) => history));
    }
    expect(await rowsOf('booked')).toEqual(accounts);
    expect(await rowsOf('ledger')).toEqual(accounts);
  },
);
