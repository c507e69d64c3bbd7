import { expect, test } from 'vitest';
import { PostgresOutbox } from '../../../src/index.ts';
import { numbered, stored } from '../../client/producer/stored.ts';
import { byKey, interleaved, keyOfName, someKeys } from '../../support/ledger.ts';
import { useEntries } from '../interop/support/entries.ts';
import { commit, testRelay, waitingIn } from '../interop/support/outbox.ts';
import { clientsOf, testCluster } from './support/rig.ts';

const database = useEntries();

test('rows that two shards stored and no relay deleted are not stored again, after a failover too', async () => {
  const cluster = await testCluster();
  const west = await cluster.broker({ shard: 'west' });
  const others = await Promise.all(['west', 'east'].map((shard) => cluster.broker({ shard })));
  const { admin, nameServer } = clientsOf(...others);
  await expect.poll(() => admin.listShards()).toHaveLength(2);
  await admin.createTopic('orders', { queues: 4 });

  const { pool } = database;
  const outbox = new PostgresOutbox(pool);
  const keyed = (names: string[]) => names.map((body) => ({ topic: 'orders', key: keyOfName(body), body }));
  const [before, after] = [interleaved(someKeys(12), 1, 3), interleaved(someKeys(12), 4, 6)];
  // Sent again, these could go to the other shard.
  const keyless = numbered('no key ', 16);
  await commit(pool, outbox, ...keyed(before), ...keyless.map((body) => ({ topic: 'orders', body })));
  await pool.query(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no delete'; END $$;
    CREATE TRIGGER fail BEFORE DELETE ON ordermq_outbox EXECUTE FUNCTION fail()`);
  const first = testRelay(outbox, nameServer);
  await expect.poll(() => first.errors.some(({ message }) => message.includes('no delete'))).toBe(true);
  await first.stop();
  const early = await stored(nameServer, 'orders');
  expect(new Set(early.map(({ brokerName }) => brokerName))).toEqual(new Set(['west', 'east']));

  await west.close();
  await pool.query('DROP TRIGGER fail ON ordermq_outbox');
  await commit(pool, outbox, ...keyed(after));
  testRelay(outbox, nameServer);
  await expect.poll(() => waitingIn(pool)).toEqual([]);
  const all = await stored(nameServer, 'orders');
  const textsOf = (messages: typeof all) => messages.map(({ text }) => text);
  expect(byKey(textsOf(all.filter(({ key }) => key)))).toEqual(byKey([...before, ...after]));
  expect(textsOf(all.filter(({ key }) => !key)).sort()).toEqual(keyless.toSorted());
});
