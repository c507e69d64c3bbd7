import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/broker.ts';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { bodiesFor, QUICK_CHECKS, record, startTransactor } from '../interop/support/transactor.ts';
import { bodiesOf, clientsOf, storedIn, testCluster } from './support/rig.ts';

const topic = 'payments';

test("a stock producer's open transactions survive a failover, and its decided ones stay decided", async () => {
  const { nats } = await testCluster();
  const flags = [
    `--nats=${nats.urls}`,
    `--nats-monitor=${nats.monitors}`,
    '--nats-replicas=1',
    ...QUICK_CHECKS,
  ];
  const leader = await testBrokerProcess(flags);
  await clientsOf(leader).admin.createTopic(topic, { queues: 1 });
  const standby = await testBrokerProcess(flags);
  const { nameServer, admin } = clientsOf(leader, standby);
  const countOpen = async () => (await admin.listTransactions({ topic })).total;
  const ledgerDir = await temporaryFolder();
  await using producer = await startTransactor({ version: '5.5.0', nameServer, topic, ledgerDir });
  await producer.begin(bodiesFor('before', 'when checked', 'after'));
  await producer.end(bodiesFor('before'));
  await expect.poll(countOpen).toBe(4);

  await leader.kill();
  expect(await countOpen()).toBe(4);
  await record(ledgerDir, bodiesFor('before', 'when checked'));
  await expect.poll(countOpen).toBe(2);
  // These are in no ledger, so the new leader must know them by what the old one told the producer.
  await producer.end(bodiesFor('after'));
  await expect.poll(countOpen).toBe(0);

  const stored = bodiesOf(await storedIn(standby.address, topic));
  expect(stored).toEqual(['commit before', 'commit when checked', 'commit after']);
});
