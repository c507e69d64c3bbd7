import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { backUpBroker, restoreDataFolder, startBroker, verifyDataFolder } from '../../src/broker.ts';
import { run } from '../cli/run.ts';
import { credentialsOf, guardedBroker } from '../server/security/setup.ts';
import { temporaryFolder, testBroker } from '../support/broker.ts';
import { writeCertificates } from '../support/certificates.ts';
import { clientsOf } from '../support/clients.ts';
import { byKey, interleaved } from '../support/ledger.ts';
import { damage, logFiles, sendPadded } from '../support/log-files.ts';

const NAMES = interleaved(['A', 'B'], 1, 40);
const newPath = async () => join(await temporaryFolder(), 'new');

async function filledBroker(options = {}) {
  const broker = await testBroker({ segmentBytes: 16_384, logLevel: 'silent', ...options });
  const clients = clientsOf(broker.address);
  await sendPadded(clients.producer, NAMES);
  const dir = await newPath();
  const backUp = (more = {}) => backUpBroker(dir, { nameServer: broker.address, ...more });
  return { broker, ...clients, dir, backUp };
}

/** Calls `act` once, when a part of the log has been copied. */
function midway(act) {
  let hasActed = false;
  return ({ doneBytes }) => {
    if (doneBytes === 0 || hasActed) return;
    hasActed = true;
    act();
  };
}

async function volume() {
  const path = await temporaryFolder();
  mkdirSync(join(path, 'lost+found'));
  return path;
}

describe('a backup', () => {
  test('is private, verifies, and restores, from one new volume to another', async () => {
    const { broker } = await filledBroker({ dataDir: await volume() });
    const [dir, dataDir] = [await volume(), await volume()];
    const progress: any[] = [];
    const report = await backUpBroker(dir, {
      nameServer: broker.address,
      onProgress: (step) => progress.push(step),
    });

    expect(report).toMatchObject({ path: dir, shards: [{ name: 'broker-a', messages: 80 }] });
    const { bytes } = report.shards[0];
    for (const step of ['copying', 'checking'])
      expect(progress).toContainEqual({ step, doneBytes: bytes, totalBytes: bytes });
    const shard = join(dir, 'broker-a');
    for (const path of [shard, join(dir, 'backup.json'), ...logFiles(shard, '')])
      expect(statSync(path).mode & 0o077, path).toBe(0);
    expect(await verifyDataFolder(dir)).toMatchObject({ messages: 80, damage: [], notes: [] });

    expect(await restoreDataFolder(dir, dataDir)).toMatchObject({ messages: 80, shard: 'broker-a' });
    expect(readdirSync(dataDir).sort()).toEqual(['format.json', 'log', 'lost+found']);
    const restored = clientsOf((await testBroker({ dataDir })).address);
    const { bodies } = await restored.consume({ group: 'billing', topic: 'orders' });
    await expect.poll(() => byKey(bodies)).toEqual(byKey(NAMES));
  });

  test('takes a file of many reads, and a broker that has nothing', async () => {
    const { address: nameServer } = await testBroker();
    const [empty, full] = [await newPath(), await newPath()];
    await backUpBroker(empty, { nameServer });
    const dataDir = await newPath();
    await restoreDataFolder(empty, dataDir);
    expect(await clientsOf((await testBroker({ dataDir })).address).admin.listTopics()).toEqual([]);

    const { producer } = clientsOf(nameServer);
    for (const fill of 'abc') await producer.send({ topic: 'orders', body: Buffer.alloc(1_900_000, fill) });
    expect((await backUpBroker(full, { nameServer })).shards).toMatchObject([{ messages: 3 }]);
  });

  test('overwrites nothing, not even one that runs at the same time', async () => {
    const { dir, backUp } = await filledBroker();
    const outcomes = await Promise.allSettled([backUp(), backUp()]);
    expect(outcomes.filter(({ status }) => status === 'rejected')).toMatchObject([
      { reason: { code: 'CONFLICT' } },
    ]);
    await expect(backUp()).rejects.toMatchObject({ code: 'CONFLICT' });
    await expect(startBroker({ port: 0, dataDir: dir })).rejects.toThrow('is a backup');
    expect(await verifyDataFolder(dir)).toMatchObject({ messages: 80, damage: [] });
  });

  test('shows that it has lost its last file, or its last byte', async () => {
    const { dir, backUp } = await filledBroker();
    await backUp();
    const last = logFiles(join(dir, 'broker-a'), '.log').at(-1)!;
    for (const spoil of [() => truncateSync(last, statSync(last).size - 1), () => rmSync(last)]) {
      spoil();
      expect((await verifyDataFolder(dir)).damage).toMatchObject([{ file: last }]);
      await expect(restoreDataFolder(dir, await newPath())).rejects.toMatchObject({ code: 'DATA_DAMAGED' });
    }
  });

  test('names what is wrong with a shard or a manifest', async () => {
    const { dir, backUp } = await filledBroker();
    await expect(backUp({ shard: 'b' })).rejects.toThrow('no shard "b", only "broker-a"');
    await backUp();
    await expect(restoreDataFolder(dir, await newPath(), { shard: 'b' })).rejects.toThrow('only broker-a');
    writeFileSync(join(dir, 'backup.json'), '{"sha');
    await expect(verifyDataFolder(dir)).rejects.toThrow('backup.json is damaged');
    expect(await restoreDataFolder(join(dir, 'broker-a'), await newPath())).toMatchObject({ messages: 80 });
  });

  test('takes an admin, and works over TLS from the command line', async () => {
    const { caFile, ca, settings } = await writeCertificates(await temporaryFolder());
    const everything = { '*': ['admin'] };
    const { address } = await guardedBroker({ owner: { topics: everything, groups: everything } }, settings);
    const dir = await newPath();
    const denied = backUpBroker(dir, {
      nameServer: address,
      tls: { ca },
      credentials: credentialsOf('owner'),
    });
    await expect(denied).rejects.toMatchObject({ code: 'ACCESS_DENIED' });

    const env = { ORDERMQ_ACCESS_KEY: 'root', ORDERMQ_SECRET_KEY: credentialsOf('root').secretKey };
    const outcome = await run(['backup', dir, '-n', address, '--tls-ca', caFile, '--json'], { env });
    expect(outcome).toMatchObject({ status: 0, stderr: '' });
    expect(JSON.parse(outcome.stdout)).toMatchObject({ path: dir, shards: [{ name: 'broker-a' }] });
  });
});

describe('a backup that is cut short', () => {
  test('is refused by everything, wherever it was killed', async () => {
    const { broker, dir, backUp } = await filledBroker();
    const remains = await temporaryFolder();
    await backUp({ onProgress: ({ step }) => cpSync(dir, join(remains, step), { recursive: true }) });
    for (const path of ['copying', 'checking'].map((step) => join(remains, step))) {
      await expect(verifyDataFolder(path)).rejects.toThrow('has not finished');
      await expect(restoreDataFolder(path, await newPath(), { salvage: true })).rejects.toThrow(
        'has not finished',
      );
      await expect(startBroker({ port: 0, dataDir: path })).rejects.toThrow('has not finished');
      await expect(backUpBroker(path, { nameServer: broker.address })).rejects.toThrow('was cut short');
    }
    await expect(verifyDataFolder(join(remains, 'copying', 'broker-a'))).rejects.toThrow(
      'format.json is missing',
    );
  });

  test('leaves nothing when it is aborted, or loses its broker', async () => {
    const { broker, dir, backUp } = await filledBroker();
    const controller = new AbortController();
    const aborted = backUp({ signal: controller.signal, onProgress: midway(() => controller.abort()) });
    await expect(aborted).rejects.toMatchObject({ code: 'ABORTED' });
    expect(existsSync(dir)).toBe(false);

    const lost = backUp({ timeoutMs: 1500, onProgress: midway(() => void broker.close()) });
    await expect(lost).rejects.toMatchObject({ retryable: true });
    expect(existsSync(dir)).toBe(false);
  });

  test("fails on damage in the broker's log, and on a file that is gone from it", async () => {
    const { broker, dir, backUp } = await filledBroker();
    const file = damage(broker.dataDir, 'A3');
    await expect(backUp()).rejects.toThrow(/is damaged at position \d+/);
    rmSync(file);
    await expect(backUp()).rejects.toThrow(`The log is damaged in ${file}`);
    expect(existsSync(dir)).toBe(false);
  });

  test('begins again after a restart of the broker', async () => {
    const { broker, dir, backUp } = await filledBroker();
    let restart: Promise<void> | undefined;
    const copied: number[] = [];
    const restartOnce = midway(() => (restart = broker.restart()));
    await backUp({ onProgress: (progress) => (copied.push(progress.doneBytes), restartOnce(progress)) });
    await restart;
    expect(copied.filter((bytes) => bytes === 0)).toHaveLength(2);
    const [first] = logFiles(broker.dataDir, '.log');
    expect(readFileSync(logFiles(join(dir, 'broker-a'), '.log')[0])).toEqual(readFileSync(first));
    expect(await verifyDataFolder(dir)).toMatchObject({ messages: 80, damage: [] });
  });
});
