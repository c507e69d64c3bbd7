import { setTimeout as sleep } from 'node:timers/promises';
import { context, propagation, trace } from '@opentelemetry/api';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { describe, expect, onTestFinished, test } from 'vitest';
import { checkMessage, PostgresOutbox } from '../../../src/index.ts';
import { numbered, stored, storedByKey } from '../../client/producer/stored.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { useEntries } from './support/entries.ts';
import { commit, inTransaction, testRelay, waitingIn } from './support/outbox.ts';

const database = useEntries();
const topic = 'orders';

async function rig(brokerOptions = {}) {
  const broker = await testBroker(brokerOptions);
  const { pool } = database;
  const outbox = new PostgresOutbox(pool);
  const { admin } = clientsOf(broker.address);
  await admin.createTopic(topic);
  return {
    broker,
    admin,
    pool,
    outbox,
    add: (...messages) => commit(pool, outbox, ...messages),
    relay: (leaseMs?) => testRelay(outbox, broker.address, leaseMs),
    drained: () => expect.poll(() => waitingIn(pool)).toEqual([]),
    bodies: (name = topic) => storedByKey(broker.address, name),

    /** A relay that stops dead just before, or just after, its first statement that matches. */
    freezingRelay(when: 'before' | 'after', statement: RegExp) {
      const [frozen, thawed] = [gate(), gate()];
      let hasFrozen = false;
      const freezeAt = (moment, text) => {
        if (hasFrozen || moment !== when || !statement.test(text)) return undefined;
        hasFrozen = true;
        frozen.open();
        return thawed.opened;
      };
      const own = database.newPool().on('connect', (client) => {
        const query = client.query.bind(client);
        client.query = (async (text, values) => {
          await freezeAt('before', text);
          const result = await query(text, values);
          await freezeAt('after', text);
          return result;
        }) as never;
      });
      const relay = testRelay(new PostgresOutbox(own), broker.address, 300);
      return { ...relay, frozen: frozen.opened, thaw: thawed.open };
    },
  };
}

function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

const READ = /NOT EXISTS \(SELECT/;
const DELETE = /^DELETE/;

describe('add', () => {
  test('what commits arrives whole, under its id, and what rolls back never', async () => {
    const { broker, pool, outbox, add, relay, drained } = await rig();
    // The first rollback takes the new tables with it.
    const addTwo = async (client) => {
      for (const body of ['lost', 'lost too']) await outbox.add(client, { topic, body });
    };
    await inTransaction(pool, addTwo, 'ROLLBACK');
    const message = { topic, key: '订单\0\'"', tag: 'paid', properties: { region: 'e\\u' } };
    const [id] = await add({ ...message, body: Uint8Array.of(0, 255, 92) });
    await inTransaction(pool, addTwo, 'ROLLBACK');
    relay();
    await drained();

    const received = [];
    await clientsOf(broker.address).consume({ topic, group: 'g' }, (each) => received.push(each));
    await expect.poll(() => received).toMatchObject([{ ...message, id, body: Buffer.of(0, 255, 92) }]);
    expect(await stored(broker.address, topic)).toHaveLength(1);
  });

  test('keeps a delay, and the trace that was active', async () => {
    const { broker, admin, add, relay, drained } = await rig();
    new NodeTracerProvider().register();
    onTestFinished(() => [trace, context, propagation].forEach((api) => api.disable()));
    const span = trace.getTracer('shop').startSpan('checkout');
    await context.with(trace.setSpan(context.active(), span), () => add('A1'));
    const deliverAt = new Date(Date.now() + 3_600_000);
    await add({ topic, body: 'later', delayMs: 3_600_000 }, { topic, body: 'later', deliverAt });
    relay();
    await drained();
    expect((await admin.describeTopic(topic)).delayed).toBe(2);
    expect(await stored(broker.address, topic)).toMatchObject([
      { properties: { traceparent: expect.stringContaining(span.spanContext().traceId) } },
    ]);
  });

  test('a row that repeats a dedupId is deleted, and not stored', async () => {
    const { add, relay, drained, bodies } = await rig();
    await add(...['A1', 'again'].map((body) => ({ topic, key: 'A', body, dedupId: 'payment-81' })), 'A2');
    relay();
    await drained();
    expect(await bodies()).toEqual({ A: ['A1', 'A2'] });
  });

  test('refuses what send would, and a pool, and leaves the transaction usable', async () => {
    const { pool, outbox } = await rig();
    const wrong = [
      undefined,
      { topic: '', body: 'x' },
      { topic, body: '' },
      { topic, body: { id: 1 } },
      { topic, body: Buffer.alloc(5 * 2 ** 20) },
      { topic, body: 'x', key: 17 },
      { topic, body: 'x', keys: 'A' },
      { topic, body: 'x', properties: { TAGS: 'a' } },
    ] as never[];
    await inTransaction(pool, async (client) => {
      for (const message of wrong) {
        const error = await outbox.add(client, message).catch((thrown) => thrown);
        expect(() => checkMessage(message)).toThrow(error);
      }
      await outbox.add(client, { topic, body: 'good' });
    });
    await expect(outbox.add(pool, { topic, body: 'alone' })).rejects.toThrow('Through a pool');
    expect(await waitingIn(pool)).toEqual(['good']);
  });

  test('refuses a client that is in no transaction, and a delay that would hold its key', async () => {
    const { pool, outbox, add } = await rig();
    await add('A1');
    const client = await pool.connect();
    const addAlone = () => outbox.add(client, { topic, body: 'alone' });
    try {
      await expect(addAlone()).rejects.toThrow('needs an open transaction');
      await client.query('BEGIN');
      for (const delay of [{ delayMs: Date.now() }, { deliverAt: new Date(2 * Date.now()) }])
        await expect(outbox.add(client, { topic, body: 'late', ...delay })).rejects.toThrow('366 days');
      await client.query('COMMIT');
      await expect(addAlone()).rejects.toThrow('needs an open transaction');
      expect(() => new PostgresOutbox(client as never)).toThrow('takes a pool');
    } finally {
      client.release(true);
    }
    expect(await waitingIn(pool)).toEqual(['A1']);
  });

  test('a key waits for its open transaction, others do not, and a late commit is not passed over', async () => {
    const { pool, outbox, add, relay, drained, bodies } = await rig();
    await add('C1');
    relay();
    let second: Promise<unknown> | undefined;
    await inTransaction(pool, async (client) => {
      await outbox.add(client, { topic, key: 'A', body: 'A1' });
      second = add('A3');
      await add('B1');
      await expect.poll(async () => (await bodies()).B).toEqual(['B1']);
      await outbox.add(client, { topic, key: 'A', body: 'A2' });
    });
    await second;
    await drained();
    expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3'], B: ['B1'], C: ['C1'] });
  });

  test('first uses may race, with every connection taken, under any name', async () => {
    const { broker, bodies } = await rig();
    const pool = database.newPool({ max: 4 });
    const table = `public.odd "name's" \\ $$; --`;
    const names = ['A1', 'B1', 'C1', 'D1'];
    await Promise.all(names.map((name) => commit(pool, new PostgresOutbox(pool, { table }), name)));
    testRelay(new PostgresOutbox(pool, { table }), broker.address);
    await expect
      .poll(async () =>
        Object.values(await bodies())
          .flat()
          .sort(),
      )
      .toEqual(names);
    expect(() => new PostgresOutbox(pool, { table: 'x'.repeat(56) })).toThrow('over 55 bytes');
    expect(() => new PostgresOutbox(pool, { tabel: 'x' } as never)).toThrow('does not know "tabel"');
  });

  test('a role that may not create tables is told the statements, and then needs only grants', async () => {
    const { broker, pool, drained, bodies } = await rig();
    await pool.query('CREATE ROLE shop LOGIN; GRANT USAGE ON SCHEMA public TO shop');
    const limited = database.newPool({ user: 'shop' });
    const outbox = new PostgresOutbox(limited);
    const error = await commit(limited, outbox, 'A0').catch((thrown) => thrown);
    expect(error.code).toBe('ACCESS_DENIED');
    await expect(testRelay(outbox, broker.address).done).rejects.toThrow(error.message);

    await pool.query(error.message.split('run: ')[1]);
    await pool.query('GRANT SELECT, INSERT ON ordermq_outbox TO shop');
    await commit(limited, outbox, 'A1');
    const refusal = await testRelay(outbox, broker.address).done.catch((thrown) => thrown);
    expect(refusal.code).toBe('ACCESS_DENIED');

    await pool.query(refusal.message.split('run: ')[1]);
    testRelay(outbox, broker.address);
    await drained();
    expect(await bodies()).toEqual({ A: ['A1'] });
  });
});

describe('the relay', () => {
  test('sleeps until a commit wakes it', async () => {
    const { broker, add, drained } = await rig();
    let reads = 0;
    const pool = database.newPool().on('connect', (client) => {
      const query = client.query.bind(client);
      client.query = ((text, values) => ((reads += Number(READ.test(text))), query(text, values))) as never;
    });
    testRelay(new PostgresOutbox(pool), broker.address);
    await expect.poll(() => reads).toBe(1);
    await sleep(500);
    expect(reads).toBeLessThan(3);
    // By the poll alone, each would take five seconds.
    const startedAtMs = performance.now();
    for (const name of numbered('A', 12)) await add(name).then(drained);
    expect(performance.now() - startedAtMs).toBeLessThan(30_000);
  });

  test('takes a backlog of many rounds, and messages that fill a round', async () => {
    const { add, relay, drained, bodies } = await rig();
    const large = numbered('B', 6).map((name) => name.padEnd(4 * 2 ** 20));
    await add(...numbered('A', 4200), ...large);
    relay();
    await drained();
    const { A, B } = await bodies();
    expect([A, B.map((body) => body.trimEnd())]).toEqual([numbered('A', 4200), numbered('B', 6)]);
  });

  test('one that died between its send and its delete is not repeated, after a restart of the broker too', async () => {
    const { broker, add, relay, freezingRelay, drained, bodies } = await rig();
    await add('A1', 'A2', 'A3');
    await freezingRelay('before', DELETE).frozen;
    expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3'] });
    await broker.restart();
    await add('A4');
    relay();
    await drained();
    expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3', 'A4'] });
  });

  test('one that froze with rows in hand is taken over, and stores none of them when it wakes', async () => {
    const { add, relay, freezingRelay, drained, bodies } = await rig();
    await add('A1', 'A2');
    const first = freezingRelay('after', READ);
    await first.frozen;
    const second = relay();
    await add('A3');
    await drained();
    first.thaw();
    await expect.poll(() => first.errors).toMatchObject([{ code: 'LEASE_LOST' }]);

    await second.stop();
    await add('A4');
    await drained();
    expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3', 'A4'] });
  });

  test('after a restore that takes numbers and lease back, no new row passes for an old one', async () => {
    const { pool, add, relay, freezingRelay, drained, bodies } = await rig();
    await add('A1');
    const early = relay();
    await drained();
    await early.stop();
    await pool.query('CREATE TABLE backup AS TABLE ordermq_outbox_relay');
    await add('A2');
    const frozen = freezingRelay('before', DELETE);
    await frozen.frozen;

    await pool.query(`TRUNCATE ordermq_outbox, ordermq_outbox_relay; ALTER TABLE ordermq_outbox ALTER seq RESTART 2;
      INSERT INTO ordermq_outbox_relay TABLE backup`);
    await add('A3');
    frozen.thaw();
    await drained();
    expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3'] });
  });

  test('goes on when the tables are dropped, its connection is cut and the broker is away', async () => {
    const { broker, pool, add, drained, bodies } = await rig();
    const own = database.newPool({ application_name: 'relay' });
    const { errors } = testRelay(new PostgresOutbox(own), broker.address, 10_000, { sendTimeoutMs: 300 });
    await add('A1').then(drained);
    await pool.query('DROP TABLE ordermq_outbox, ordermq_outbox_relay');
    await commit(pool, new PostgresOutbox(pool), 'A2').then(drained);
    await pool.query(
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'relay'",
    );
    await add('A3').then(drained);
    await broker.close();
    errors.length = 0;
    await add('A4');
    await expect.poll(() => errors.length).toBeGreaterThan(1);
    await broker.restart();
    await drained();
    expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3', 'A4'] });
  });

  test('a refused row holds only its key, says why, and goes on once it is cured or deleted', async () => {
    const { admin, pool, add, relay, drained, bodies } = await rig({ autoCreateTopics: false });
    const refund = (body) => ({ topic: 'refunds', key: 'A', body });
    await add('B1', 'B too late', 'B2', refund('R1'), refund('R2'), 'A1');
    await pool.query(`UPDATE ordermq_outbox SET envelope = '{"key":"B","delayMs":1e12}' WHERE seq = 2`);
    const { errors } = relay();
    await expect.poll(() => errors.length).toBeGreaterThan(1);
    await add('B3', 'A2');
    await expect.poll(bodies).toEqual({ A: ['A1', 'A2'], B: ['B1'] });
    expect(errors.slice(0, 2)).toMatchObject([
      { code: 'KEY_HELD', message: expect.stringMatching(/row 2 .* key "B" of "orders"/) },
      { code: 'KEY_HELD', cause: { code: 'TOPIC_NOT_FOUND' } },
    ]);
    const refused = await pool.query(
      'SELECT seq, error FROM ordermq_outbox WHERE error IS NOT NULL ORDER BY 1',
    );
    expect(refused.rows).toMatchObject([
      { seq: '2' },
      { seq: '4', error: expect.stringContaining('refunds') },
    ]);

    await admin.createTopic('refunds');
    await pool.query('DELETE FROM ordermq_outbox WHERE seq = 2');
    await drained();
    expect([await bodies(), await bodies('refunds')]).toEqual([
      { A: ['A1', 'A2'], B: ['B1', 'B2', 'B3'] },
      { A: ['R1', 'R2'] },
    ]);
  });

  test('on a global topic, a row that stays refused does not keep a cured one waiting', async () => {
    const { admin, pool, add, relay, bodies } = await rig();
    await admin.createTopic('journal', { global: true });
    await add(...['A', 'B'].map((key) => ({ topic: 'journal', key, body: `${key}1` })));
    await pool.query(`UPDATE ordermq_outbox SET refused_at = now();
      UPDATE ordermq_outbox SET envelope = '{"key":"A","delayMs":1e12}' WHERE seq = 1`);
    relay();
    await expect.poll(() => bodies('journal')).toEqual({ B: ['B1'] });
  });

  test('holds the rows of a topic that it may not write', async () => {
    const credentials = { accessKey: 'shop', secretKey: 'a secret of the shop' };
    const { address } = await testBroker({
      accounts: [{ ...credentials, topics: { orders: ['admin', 'write'] } }],
    });
    const { pool } = database;
    const outbox = new PostgresOutbox(pool);
    await commit(pool, outbox, { topic: 'salaries', key: 'A', body: 'denied' }, 'A1');
    const { errors } = testRelay(outbox, address, 10_000, { credentials });
    await expect.poll(() => errors[0]).toMatchObject({ code: 'KEY_HELD', cause: { code: 'ACCESS_DENIED' } });
    expect(await waitingIn(pool)).toEqual(['denied']);
  });

  test('a stop hands the lease on and frees the connection, and a closed producer ends the relay', async () => {
    const { broker, add, relay, drained } = await rig();
    const pool = database.newPool();
    const first = testRelay(new PostgresOutbox(pool), broker.address, 3_600_000);
    await add('A1').then(drained);
    const second = relay();
    await first.stop();
    await add('A2').then(drained);
    expect([pool.totalCount, first.errors, second.errors]).toEqual([0, [], []]);
    await second.producer.close();
    await expect(second.done).rejects.toMatchObject({ code: 'CLOSED' });
  });
});
