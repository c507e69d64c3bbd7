// What becomes of a transaction that stays open, and what an operator can do about it.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { restoreDataFolder } from '../../../src/broker.ts';
import { SHARD_LIMITS } from '../../../src/core/limits.ts';
import { KIB } from '../../../src/model/limits.ts';
import { DiskSpace } from '../../../src/server/shard/disk-space.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { named } from '../../support/ledger.ts';
import { damage, logFiles, sendPadded } from '../../support/log-files.ts';
import { stage, topic } from '../../support/stage.ts';
import { stockProducer } from '../../support/stock-producer.ts';

const EAGER = { transactionFirstCheckMs: 1, transactionCheckIntervalMs: 1, transactionChecksMax: 2 };
const listed = async (admin) => (await admin.listTransactions({ topic })).transactions;

test('checks count only where a producer is asked, and then it is set aside for an operator', async () => {
  const { nameServer, admin, consume, expectDone, restartBroker } = await stage(undefined, EAGER);
  const java = stockProducer(nameServer);
  for (const name of ['A1', 'B1', 'C1']) await java.half(name);
  await sleep(500);
  const open = { state: 'open', checks: 0, producers: 0, producerGroup: 'checkout' };
  expect((await listed(admin))[0]).toMatchObject({ ...open, key: 'A', messageId: 'id-A1', preview: 'A1' });

  await java.heartbeat();
  await expect
    .poll(async () => (await admin.describeTopic(topic)).transactions)
    .toEqual({ open: 0, setAside: 3 });
  expect(java.checks).toHaveLength(6);
  expect(await admin.listTopics()).toMatchObject([{ setAsideTransactions: 3 }]);
  await restartBroker();
  const [a, b, c] = await listed(admin);
  expect(c.state).toBe('setAside');
  await admin.commitTransaction({ topic, id: a.id });
  await admin.commitTransaction({ topic, id: a.id });
  await admin.rollbackTransaction({ topic, id: b.id });
  await expect(admin.commitTransaction({ topic, id: b.id })).rejects.toMatchObject({ code: 'CONFLICT' });
  await admin.createTopic('wages');
  await expect(admin.commitTransaction({ topic: 'wages', id: c.id })).rejects.toMatchObject({
    code: 'MESSAGE_NOT_FOUND',
  });

  const repaired = stockProducer(nameServer);
  await repaired.heartbeat();
  expect(await admin.recheckTransactions({ topic })).toEqual({ count: 1 });
  await expect.poll(() => repaired.checks[0]?.name).toBe('C1');
  await repaired.commit(repaired.checks[0]);
  await consume('ann');
  await expectDone(['A1', 'C1']);
});

test('they are bounded, and listed page by page', async () => {
  const limit = SHARD_LIMITS['open transactions'];
  onTestFinished(() => void Object.assign(SHARD_LIMITS, { 'open transactions': limit }));
  Object.assign(SHARD_LIMITS, { 'open transactions': 4 });
  const { nameServer, admin } = await stage();
  const java = stockProducer(nameServer);
  const halves = await Promise.all(named('A', 1, 4).map((name) => java.half(name)));
  await expect(java.half('A5')).rejects.toThrow('limit of 4 open transactions');

  const first = await admin.listTransactions({ topic, limit: 2 });
  await java.rollBack(halves[1]);
  const second = await admin.listTransactions({ topic, limit: 2, after: first.next });
  expect([...first.transactions, ...second.transactions].map(({ preview }) => preview)).toEqual(
    named('A', 1, 4),
  );
  expect(second).toMatchObject({ total: 3, next: undefined });
  await java.half('A5');
});

test('an open one outlasts retention, a restore and a salvage', async () => {
  const broker = await testBroker({ segmentBytes: 16 * KIB, retentionMs: 1 });
  const { admin, producer } = clientsOf(broker.address);
  const half = await stockProducer(broker.address).half('A1');
  await sendPadded(producer, named('B', 1, 40), 'scratch');
  await expect.poll(() => logFiles(broker.dataDir, '.log')[0]).toMatch(/-[1-9]\.log$/);
  await broker.restart({ retentionMs: 3_600_000 });
  await sendPadded(producer, ['C1'], 'scratch');
  await sendPadded(producer, ['C2'], 'scratch');
  await Promise.all([admin.close(), producer.close()]);
  await broker.close();

  for (const salvage of [false, true]) {
    if (salvage) damage(broker.dataDir, 'C1');
    const dataDir = join(await temporaryFolder(), 'restored');
    await restoreDataFolder(broker.dataDir, dataDir, { salvage });
    const { address } = await testBroker({ dataDir });
    expect(await stockProducer(address).commit(half)).toBe('ok');
    const { bodies } = await clientsOf(address).consume({ topic, group: 'billing' });
    await expect.poll(() => bodies).toEqual(['A1']);
  }
});

test('a commit that finds no room stands, across a restart, and no send passes it', async () => {
  const { nameServer, admin, consume, expectDone, restartBroker } = await stage();
  const java = stockProducer(nameServer);
  const [a2, a1] = [await java.half('A2'), await java.half('A1')];
  const noRoom = vi.spyOn(DiskSpace.prototype, 'hasRoomForRelease').mockReturnValue(false);
  onTestFinished(() => noRoom.mockRestore());
  expect([await java.commit(a1), await java.commit(a2)]).toEqual(['ok', 'ok']);

  await restartBroker();
  const again = stockProducer(nameServer);
  expect((await listed(admin)).map(({ state }) => state)).toEqual(['committed', 'committed']);
  expect(await again.rollBack(a1)).toBe('CONFLICT');
  expect((await again.send('A9')).fields.errorCode).toBe('UNAVAILABLE');
  noRoom.mockRestore();
  await again.send('A3');
  await consume('ann');
  await expectDone(['A1', 'A2', 'A3']);
});

test('half messages that fill the disk can be committed, which frees it', async () => {
  const { nameServer, consume, send, expectDone } = await stage({ queues: 1 }, { diskLimitBytes: 128 * KIB });
  const java = stockProducer(nameServer);
  const halves = new Map();
  const fill = async () => {
    for (const name of named('A', 1, 99))
      halves.set(name, await java.half(name, { padding: 'x'.repeat(8 * KIB) }));
  };
  await expect(fill()).rejects.toThrow(/disk is full.*transactions that are open/);

  for (const half of halves.values()) expect(await java.commit(half)).toBe('ok');
  await consume('ann');
  await expectDone([...halves.keys()]);
  await expect.poll(() => send(['B1'])).toHaveLength(1);
});

test('a committed message that is damaged is shown, holds up no send, and can be discarded', async () => {
  const options = { segmentBytes: 4 * KIB, logLevel: 'silent' };
  const { nameServer, admin, producer, dataDir, restartBroker } = await stage(undefined, options);
  const half = await stockProducer(nameServer).half('A1'.padEnd(100));
  await sendPadded(producer, named('B', 1, 40), 'scratch');
  await restartBroker();
  damage(dataDir, 'A1');

  const java = stockProducer(nameServer);
  expect(await java.commit(half)).toBe('ok');
  expect((await java.send('A2')).code).toBe(0);
  const [{ id, state }] = await listed(admin);
  expect([state, (await admin.describeTopic(topic)).transactions.setAside]).toEqual(['damaged', 1]);
  await admin.rollbackTransaction({ topic, id });
  expect(await listed(admin)).toEqual([]);
});
