import { spawnSync } from 'node:child_process';
import { appendFileSync, cpSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { restoreDataFolder, verifyDataFolder } from '../../../src/broker.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { CLI } from '../../support/broker-process.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, interleaved } from '../../support/ledger.ts';
import { damage, flipBit, logFiles, sendPadded } from '../../support/log-files.ts';

const NAMES = interleaved(['A', 'B'], 1, 40);
const billing = { group: 'billing', topic: 'orders' };

/** A stopped broker's folder, in which billing has finished the first half. */
async function stoppedBroker(segmentBytes = 16_384) {
  const broker = await testBroker({ segmentBytes });
  const { producer, consume } = clientsOf(broker.address);
  const seen = new Map<string, string>();
  const consumer = await consume(
    billing,
    ({ body, lane, position }) => void seen.set(body.toString(), `${lane} ${position}`),
  );
  await sendPadded(producer, NAMES.slice(0, 40));
  await expect.poll(() => consumer.bodies.length).toBe(40);
  await consumer.close();
  await sendPadded(producer, NAMES.slice(40));
  await producer.close();
  await broker.close();
  return { broker, dataDir: broker.dataDir, seen, target: join(await temporaryFolder(), 'restored') };
}

async function consumeAll(dataDir: string, group: string, count: number) {
  const broker = await testBroker({ dataDir });
  const { consume, progress } = clientsOf(broker.address);
  const seen = new Map<string, string>();
  const consumer = await consume(
    { ...billing, group },
    ({ body, lane, position }) => void seen.set(body.toString(), `${lane} ${position}`),
  );
  await expect.poll(async () => [consumer.bodies.length, (await progress(group)).lag]).toEqual([count, 0]);
  await consumer.close();
  await broker.close();
  return { bodies: byKey(consumer.bodies), seen };
}

const snapshotOf = (dataDir: string) =>
  logFiles(dataDir, '').map((path) => [path, readFileSync(path, 'base64')]);

describe('verify', () => {
  test('passes a sound folder, notes what a broker would repair, and changes nothing', async () => {
    const { dataDir } = await stoppedBroker();
    expect(await verifyDataFolder(dataDir)).toMatchObject({ messages: 80, damage: [], notes: [] });

    rmSync(logFiles(dataDir, '.index')[0]!);
    appendFileSync(logFiles(dataDir, '.log').at(-1)!, 'torn');
    const before = snapshotOf(dataDir);
    const notes = [expect.stringContaining('will be rebuilt'), expect.stringContaining('4 bytes')];
    expect(await verifyDataFolder(dataDir)).toMatchObject({ messages: 80, damage: [], notes });
    expect(snapshotOf(dataDir)).toEqual(before);
  });

  test('names every damaged and missing part, and the command exits with 1', async () => {
    const { dataDir } = await stoppedBroker();
    const missing = logFiles(dataDir, '.log')[1]!;
    const damaged = [damage(dataDir, 'A1'), damage(dataDir, 'B39')];
    rmSync(missing);

    const { status, stdout } = spawnSync(process.execPath, [CLI, 'verify', dataDir, '--json'], {
      encoding: 'utf8',
    });
    expect(status).toBe(1);
    expect(JSON.parse(stdout).damage).toMatchObject([
      ...damaged.map((file) => ({ file, problem: 'damaged' })),
      { file: missing, problem: 'missing' },
    ]);
  });

  test('refuses a folder that is in use, or is no data folder', async () => {
    await expect(verifyDataFolder((await testBroker()).dataDir)).rejects.toMatchObject({
      code: 'DATA_LOCKED',
    });
    await expect(verifyDataFolder(await temporaryFolder())).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
    });
  });
});

describe('restore', () => {
  test('brings back messages and groups, and never gives out a position that the original did', async () => {
    const { broker, dataDir, target } = await stoppedBroker();
    const backup = await temporaryFolder();
    cpSync(dataDir, backup, { recursive: true });
    await broker.restart();
    const message = { topic: 'other', body: 'after the backup' };
    const original = await clientsOf(broker.address).producer.send(message);

    expect(await restoreDataFolder(backup, target)).toMatchObject({
      messages: 80,
      groupsRewoundTo: undefined,
      topicsKept: [],
    });
    expect((await consumeAll(target, 'billing', 40)).bodies).toEqual(byKey(NAMES.slice(40)));
    const restored = await clientsOf((await testBroker({ dataDir: target })).address).producer.send(message);
    expect(restored.position - original.position).toBeGreaterThan(2n ** 40n);
    await expect(restoreDataFolder(backup, target)).rejects.toMatchObject({ code: 'CONFLICT' });
  });

  test('refuses damage, and salvages all but the damaged message when asked', async () => {
    const { dataDir, target } = await stoppedBroker();
    damage(dataDir, 'A25');
    await expect(restoreDataFolder(dataDir, target)).rejects.toMatchObject({ code: 'DATA_DAMAGED' });

    expect(await restoreDataFolder(dataDir, target, { salvage: true })).toMatchObject({ messages: 79 });
    expect(await verifyDataFolder(target)).toMatchObject({ messages: 79, damage: [], notes: [] });
    expect((await consumeAll(target, 'billing', 39)).bodies).toEqual(
      byKey(NAMES.slice(40).filter((name) => name !== 'A25')),
    );
  });

  test('rewinds a group whose progress is in doubt, and repeats under the same lanes and positions', async () => {
    const { dataDir, target, seen } = await stoppedBroker(1 << 20);
    damage(dataDir, 'A1');
    const report = await restoreDataFolder(dataDir, target, { salvage: true });
    expect(report.groupsRewoundTo).toBe(report.damage[0]!.position);

    const again = await consumeAll(target, 'billing', 79);
    expect(again.bodies).toEqual(byKey(NAMES.slice(1)));
    expect([...again.seen]).toEqual(
      expect.arrayContaining([...seen].filter(([body]) => !body.startsWith('A1 '))),
    );
  });

  test('lets no retention or expiry delete anything, if it may have been lengthened in the damage', async () => {
    const broker = await testBroker();
    const { admin, producer } = clientsOf(broker.address);
    const [shortMs, longMs] = [1_111_111_111, 1_777_777_777];
    await admin.createTopic('lengthened', { retentionMs: shortMs });
    await admin.resetGroup({ group: 'billing', topic: 'lengthened', to: 'first' });
    await admin.configureGroup('billing', { expireAfterMs: shortMs });
    await admin.createTopic('lost', { retentionMs: longMs });
    await sendPadded(producer, ['A1'], 'lost');
    await admin.configureTopic('lengthened', { retentionMs: longMs });
    await admin.configureGroup('billing', { expireAfterMs: longMs });
    await admin.createTopic('clicks', { retentionMs: shortMs });
    await admin.configureGroup('preview', { expireAfterMs: shortMs });
    await sendPadded(producer, ['A1'], 'clicks');
    const crashed = await temporaryFolder();
    cpSync(broker.dataDir, crashed, { recursive: true });
    const path = logFiles(crashed, '.log').at(-1)!;
    for (const { index } of readFileSync(path, 'latin1').matchAll(new RegExp(String(longMs), 'g')))
      flipBit(path, index);

    const target = join(await temporaryFolder(), 'restored');
    expect(await restoreDataFolder(crashed, target, { salvage: true })).toMatchObject({
      topicsKept: [{ topic: 'lengthened', lastRetentionMs: shortMs }, { topic: 'lost' }],
      expiriesRemoved: [{ group: 'billing', expireAfterMs: shortMs }],
    });
    const salvaged = clientsOf((await testBroker({ dataDir: target, retentionMs: 1 })).address).admin;
    for (const topic of ['lengthened', 'lost'])
      expect((await salvaged.describeTopic(topic)).retentionMs).toBeGreaterThan(longMs);
    expect((await salvaged.describeTopic('clicks')).retentionMs).toBe(shortMs);
    expect((await salvaged.describeGroup('billing')).expireAfterMs).toBeUndefined();
    expect((await salvaged.describeGroup('preview')).expireAfterMs).toBe(shortMs);
  });

  test('salvages a sound folder from a bit flipped anywhere, losing at most one message', async () => {
    const { dataDir } = await stoppedBroker();
    for (const [index, path] of logFiles(dataDir, '.log').entries()) {
      for (const at of [9, (index * 7919) % statSync(path).size].filter(
        (byte) => byte < statSync(path).size,
      )) {
        const target = join(await temporaryFolder(), 'restored');
        flipBit(path, at);
        await restoreDataFolder(dataDir, target, { salvage: true });
        flipBit(path, at);
        const { messages, damage: left } = await verifyDataFolder(target);
        expect({ path, at, left, isWhole: messages >= 79 }).toEqual({ path, at, left: [], isWhole: true });
      }
    }
  });
});
