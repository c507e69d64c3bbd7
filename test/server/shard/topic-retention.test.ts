import { setTimeout as sleep } from 'node:timers/promises';
import { describe, test } from 'vitest';
import { type BrokerOptions, verifyDataFolder } from '../../../src/broker.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { named } from '../../support/ledger.ts';
import { logBytes, logFiles, sendPadded } from '../../support/log-files.ts';

const KIB = 1024;
const DAY_MS = 86_400_000;
/** Two rounds of retention. */
const ROUNDS_MS = 1100;

async function stage(options: BrokerOptions, onFinished: Parameters<typeof testBroker>[1]) {
  const broker = await testBroker({ segmentBytes: 32 * KIB, ...options }, onFinished);
  const clients = clientsOf(broker.address, onFinished);
  const { admin, producer } = clients;
  await admin.createTopic('payments', { queues: 1, retentionMs: 90 * DAY_MS });
  await admin.createTopic('clicks', { queues: 1 });
  return {
    broker,
    ...clients,
    sizeBytes: () => logBytes(broker.dataDir),
    retained: async (topic: string) =>
      (await admin.listTopics()).find(({ name }) => name === topic)!.messages,
    /** Of 1 KiB each, so that every segment has both. */
    async sendMixed(rounds: number, paymentsEach: number, clicksEach: number) {
      for (let round = 0; round < rounds; round++) {
        await sendPadded(
          producer,
          named('P', round * paymentsEach + 1, (round + 1) * paymentsEach),
          'payments',
        );
        await sendPadded(producer, named('C', round * clicksEach + 1, (round + 1) * clicksEach), 'clicks');
      }
    },
  };
}

describe.concurrent("a topic's own retention", () => {
  test('keeps payments, at their offsets and positions, and frees the clicks between them', async (context) => {
    const { expect, onTestFinished } = context;
    const { broker, admin, consume, retained, sendMixed, sizeBytes } = await stage(
      { retentionMs: 1 },
      onTestFinished,
    );
    await admin.configureTopic('clicks', { retentionMs: DAY_MS });
    await sendMixed(20, 1, 16);
    const places = async () =>
      (await admin.findMessages({ topic: 'payments', key: 'P' })).map(({ offset, position }) => [
        offset,
        position,
      ]);
    const before = await places();
    expect(before).toHaveLength(20);
    expect(sizeBytes()).toBeGreaterThan(340 * KIB);

    await admin.configureTopic('clicks', { retentionMs: null });
    await expect.poll(() => retained('clicks')).toBe(0);
    await expect.poll(sizeBytes).toBeLessThan(64 * KIB);
    await broker.close();
    expect(await verifyDataFolder(broker.dataDir)).toMatchObject({ damage: [] });

    await broker.restart();
    expect(await places()).toEqual(before);
    expect(await admin.describeTopic('payments')).toMatchObject({
      retentionMs: 90 * DAY_MS,
      hasOwnRetention: true,
    });
    expect(await admin.describeTopic('clicks')).toMatchObject({ retentionMs: 1, hasOwnRetention: false });
    const { bodies } = await consume({ group: 'newcomer', topic: 'payments' });
    await expect.poll(() => bodies).toEqual(named('P', 1, 20));

    await admin.configureTopic('payments', { retentionMs: 1 });
    await expect.poll(() => retained('payments')).toBe(0);
  });

  test('may be shorter than the broker’s, also for the smaller part of a quiet log, which is rewritten once', async (context) => {
    const { expect, onTestFinished } = context;
    const { broker, admin, retained, sendMixed } = await stage({}, onTestFinished);
    await admin.configureTopic('payments', { retentionMs: null });
    await sendMixed(30, 3, 1);
    await admin.configureTopic('clicks', { retentionMs: 1 });
    await expect.poll(() => retained('clicks')).toBe(0);
    await sleep(ROUNDS_MS);
    expect(await retained('payments')).toBe(90);
    expect(logFiles(broker.dataDir, '.log').filter((path) => !/-[01]\.log$/.test(path))).toEqual([]);
  });

  test('spares what a group has not finished', async ({ expect, onTestFinished }) => {
    const { admin, consume, retained, sendMixed } = await stage({}, onTestFinished);
    await admin.resetGroup({ group: 'stats', topic: 'clicks', to: 'first' });
    await admin.configureTopic('clicks', { retentionMs: 1 });
    await sendMixed(10, 1, 8);
    await sleep(ROUNDS_MS);
    const { bodies } = await consume({ group: 'stats', topic: 'clicks' });
    await expect.poll(() => bodies).toEqual(named('C', 1, 80));
    await expect.poll(() => retained('clicks')).toBeLessThan(40);
  });

  test('holds against the size limit, also under dropUnfinished', async ({ expect, onTestFinished }) => {
    const options = { retentionBytes: 64 * KIB, dropUnfinished: true };
    const { admin, progress, retained, sendMixed } = await stage(options, onTestFinished);
    await admin.resetGroup({ group: 'billing', topic: 'payments', to: 'first' });
    await admin.resetGroup({ group: 'stats', topic: 'clicks', to: 'first' });
    await sendMixed(20, 6, 8);
    await expect.poll(async () => (await progress('stats')).expired).toBeGreaterThan(120);
    expect(await progress('billing')).toMatchObject({ lag: 120, expired: 0 });
    expect(await retained('payments')).toBe(120);
  });

  test('holds against a full disk, which names it, until it is shortened', async (context) => {
    const { expect, onTestFinished } = context;
    const { admin, producer, consume, retained } = await stage({ diskLimitBytes: 256 * KIB }, onTestFinished);
    const { bodies } = await consume({ group: 'billing', topic: 'payments' });
    const send = () =>
      producer.send({ topic: 'payments', key: 'P', body: 'P'.padEnd(8 * KIB) }).then(
        () => undefined,
        (error) => error,
      );
    let [count, refusal] = [0, undefined];
    while (count < 100 && !(refusal = await send())) count++;
    expect(refusal).toMatchObject({
      code: 'DISK_FULL',
      message: expect.stringContaining('the retention of the topic "payments"'),
    });
    await expect.poll(() => bodies.length).toBe(count);
    await sleep(ROUNDS_MS);
    expect(await retained('payments')).toBe(count);

    await admin.configureTopic('payments', { retentionMs: 1 });
    await expect.poll(send).toBeUndefined();
  });

  test('is part of what createTopic compares, as is the dedup window', async ({ expect, onTestFinished }) => {
    const { admin } = await stage({}, onTestFinished);
    const options = { retentionMs: DAY_MS, dedupWindowMs: 5000 };
    await admin.createTopic('invoices', options);
    await admin.createTopic('invoices', options);
    expect(await admin.describeTopic('invoices')).toMatchObject(options);
    await expect(admin.createTopic('invoices', { retentionMs: 5 })).rejects.toThrow(`retentionMs: ${DAY_MS}`);
    await expect(admin.createTopic('clicks', options)).rejects.toThrow('no retentionMs of its own');
    for (const retentionMs of [0, -1, 1.5, '7d', Infinity, NaN]) {
      await expect(
        admin.configureTopic('payments', { retentionMs }),
        String(retentionMs),
      ).rejects.toMatchObject({
        code: 'INVALID_ARGUMENT',
      });
    }
    expect(await admin.describeTopic('payments')).toMatchObject({ retentionMs: 90 * DAY_MS });
  });
});
