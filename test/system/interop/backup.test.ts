import { existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { backUpBroker } from '../../../src/broker.ts';
import { idempotent, MemoryIdempotenceStore, PermanentError } from '../../../src/index.ts';
import { run, start } from '../../cli/run.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { CLI, testBrokerProcess } from '../../support/broker-process.ts';
import { Child, outputOf } from '../../support/child.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, interleaved, named, someKeys } from '../../support/ledger.ts';
import { logFiles, sendPadded } from '../../support/log-files.ts';
import { testProxy } from '../../support/proxy.ts';
import { smallDisk } from './support/small-disk.ts';

const KEYS = someKeys(8);
const ROUNDS_MAX = 20_000;
const topic = 'orders';
const billing = { group: 'billing', topic };

/** A broker whose backups get no further than their first reads, until `letOn` is called. */
async function brokerWithSlowBackups() {
  const proxy = await testProxy();
  const flags = ['--advertise', proxy.address, '--segment-size=32KiB', '--retention=1s'];
  const broker = await testBrokerProcess(flags);
  proxy.target = broker.address;
  let reads = 0;
  const letOn = proxy.intercept(({ from, frame }) =>
    from === 'client' && frame.fields.operation === 'readLogFile' && ++reads > 3 ? 'cut' : 'pass',
  );
  const clients = clientsOf(proxy.address);
  const dir = join(await temporaryFolder(), 'backup');
  /** Resolves once retention has deleted files that the backup has listed, and some that it has not copied. */
  async function overtakenBackup() {
    const listed = logFiles(broker.dataDir, '.log').slice(0, 8);
    expect(listed).toHaveLength(8);
    const backup = start(['backup', dir, '-n', proxy.address]);
    await expect.poll(() => reads).toBeGreaterThan(3);
    await clients.consume({ group: 'stats', topic: 'clicks' });
    await expect.poll(() => listed.filter(existsSync)).toEqual([]);
    return backup;
  }
  await clients.admin.createTopic('clicks');
  await clients.admin.resetGroup({ group: 'stats', topic: 'clicks', to: 'first' });
  await sendPadded(clients.producer, named('c', 1, 400), 'clicks');
  return { ...clients, broker, dir, overtakenBackup, letOn };
}

test('a backup under load and retention restores to a prefix of every key, and to the state that goes with it', async () => {
  const { broker, admin, producer, consume, dir, overtakenBackup, letOn } = await brokerWithSlowBackups();
  await admin.createTopic(topic);
  await admin.resetGroup({ group: 'audit', topic, to: 'first' });

  const applied: string[] = [];
  const delivered: string[] = [];
  let isStuck = true;
  const applyOnce = idempotent(({ key, body }) => {
    if (key === 'stuck' && isStuck) throw new PermanentError('declined');
    applied.push(body.toString());
  }, new MemoryIdempotenceStore());
  const first = await consume({ ...billing, leaseMs: 3000 }, applyOnce);
  for (const body of named('stuck', 1, 2)) await producer.send({ topic, key: 'stuck', body });
  const once = { topic, key: 'once', body: 'once1', dedupId: 'payment-1' };
  const receipt = await producer.send(once);
  const late = { topic, key: 'late', dedupId: 'reminder' };
  await producer.send({ ...late, body: 'late1', delayMs: 1_800_000 });
  await expect.poll(async () => (await admin.explainKey({ ...billing, key: 'stuck' })).state).toBe('parked');

  let rounds = 0;
  const stopLoad = new AbortController();
  const load = (async () => {
    for (; !stopLoad.signal.aborted && rounds < ROUNDS_MAX; rounds++) {
      await Promise.all([
        ...KEYS.map((key) => producer.send({ topic, key, body: `${key}${rounds + 1}` })),
        sendPadded(producer, named('c', 1, 4), 'clicks'),
      ]);
    }
  })();
  await expect.poll(() => applied.length).toBeGreaterThan(400);
  const roundsBefore = rounds;
  const backup = await overtakenBackup();
  // Due after the backup's moment or before it: either way it must take effect once.
  await producer.send({ topic, key: 'soon', body: 'soon1', delayMs: 2000 });
  const roundsAtResume = rounds;
  letOn();
  expect(await backup.ended).toMatchObject({ status: 0, stderr: '' });
  const roundsAtEnd = rounds;
  expect(roundsAtEnd).toBeGreaterThan(roundsAtResume);

  // The original goes on, so the store knows of messages that the backup lacks.
  await expect.poll(() => rounds).toBeGreaterThan(roundsAtEnd + 5);
  stopLoad.abort();
  await load;
  const sent = [...interleaved(KEYS, 1, rounds), 'once1', 'soon1'];
  await expect.poll(() => applied.length).toBe(sent.length);
  await first.close();
  await broker.kill();

  const successor = await testBrokerProcess();
  await successor.kill();
  for (const name of readdirSync(successor.dataDir))
    rmSync(join(successor.dataDir, name), { recursive: true });
  expect(await run(['restore', dir, successor.dataDir])).toMatchObject({ status: 0 });
  await successor.restart();
  const restored = clientsOf(successor.address);

  const audit = await restored.consume({ group: 'audit', topic });
  await expect.poll(() => audit.bodies.includes('soon1')).toBe(true);
  await expect.poll(async () => (await restored.progress('audit')).lag).toBe(0);
  const kept = byKey(audit.bodies);
  for (const key of KEYS) {
    expect(kept[key]).toEqual(named(key, 1, kept[key].length));
    expect(kept[key].length).toBeGreaterThanOrEqual(roundsBefore);
    expect(kept[key].length).toBeLessThan(rounds);
  }
  expect(kept).toMatchObject({ stuck: ['stuck1', 'stuck2'], once: ['once1'], soon: ['soon1'] });
  expect(await restored.producer.send(once)).toEqual({ ...receipt, duplicate: true });
  expect(await restored.admin.describeTopic(topic)).toMatchObject({ delayed: 1 });
  expect(await restored.producer.cancelDelayed(late)).toEqual({ cancelled: true });
  expect(await restored.admin.explainKey({ ...billing, key: 'stuck' })).toMatchObject({ state: 'parked' });

  isStuck = false;
  await restored.consume(billing, (message, context) => {
    delivered.push(message.body.toString());
    return applyOnce(message, context);
  });
  const fresh = interleaved(KEYS, rounds + 1, rounds + 2);
  for (const body of fresh) await restored.producer.send({ topic, key: body[0], body });
  await restored.admin.retryKey({ ...billing, key: 'stuck' });
  await expect.poll(async () => (await restored.progress('billing')).lag).toBe(0);
  expect(byKey(applied)).toEqual(byKey([...sent, ...fresh, 'stuck1', 'stuck2']));
  // The group went on from where it stood.
  expect(delivered).not.toContain('a1');
});

test('a backup that stands still holds nothing, and once killed is taken for nothing', async () => {
  const { dir, overtakenBackup } = await brokerWithSlowBackups();
  const backup = await overtakenBackup();
  backup.child.kill('SIGKILL');
  await backup.ended;
  expect(await run(['restore', dir, await temporaryFolder()])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('has not finished'),
  });
});

test('an interrupted backup leaves nothing', async () => {
  const { dir, overtakenBackup } = await brokerWithSlowBackups();
  const backup = await overtakenBackup();
  backup.child.kill('SIGINT');
  expect(await backup.ended).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('No backup was made'),
  });
  expect(existsSync(dir)).toBe(false);
});

test('a disk that fills leaves no backup, and a mounted volume takes a restore', async () => {
  const { address: nameServer } = await testBroker({ segmentBytes: 32_768 });
  await sendPadded(clientsOf(nameServer).producer, named('a', 1, 200));
  const [full, volume] = [await smallDisk(2 ** 20, onTestFinished), await smallDisk(2 ** 20, onTestFinished)];
  const onProgress = ({ doneBytes }) => doneBytes > 0 && full.fill();
  await expect(backUpBroker(join(full.path, 'backup'), { nameServer, onProgress })).rejects.toMatchObject({
    code: 'DISK_FULL',
  });
  expect(readdirSync(full.path)).toEqual(['filler']);

  // `script` gives it a terminal.
  const dir = await temporaryFolder();
  const command = `"${process.execPath}" "${CLI}" backup "${dir}" -n ${nameServer}`;
  expect(await outputOf(new Child('script', ['-qec', command, '/dev/null']))).toMatch(
    /% of \d+ MiB[^]*Backed up to/,
  );

  mkdirSync(join(volume.path, 'lost+found'));
  expect(await run(['restore', dir, volume.path])).toMatchObject({ status: 0 });
  expect((await run(['verify', volume.path])).stdout).toContain('No damage. 200 readable messages');
});
