import { describe, expect, test } from 'vitest';
import type { BrokerOptions } from '../../../src/broker.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, interleaved, named, someKeys } from '../../support/ledger.ts';
import { logBytes, sendPadded } from '../../support/log-files.ts';

const KIB = 1024;
const billing = { group: 'billing', topic: 'orders' };
const ORDERINGS = ['key', 'queue'] as const;

async function stage(options: BrokerOptions, onFinished: Parameters<typeof testBroker>[1]) {
  const broker = await testBroker({ segmentBytes: 32 * KIB, ...options }, onFinished);
  const clients = clientsOf(broker.address, onFinished);
  await clients.admin.createTopic('orders', { queues: 2 });
  const retained = async (topic = 'orders') =>
    (await clients.admin.listTopics()).find(({ name }) => name === topic)!.messages;
  return { broker, retained, sizeBytes: () => logBytes(broker.dataDir), ...clients };
}

describe.concurrent('retention', () => {
  test('by age empties a quiet log, and offsets go on where they were', async ({
    expect,
    onTestFinished,
  }) => {
    const { broker, producer, retained, sizeBytes } = await stage({ retentionMs: 200 }, onTestFinished);
    await sendPadded(producer, named('A', 1, 100));
    await expect.poll(retained).toBe(0);
    await expect.poll(sizeBytes).toBeLessThan(16 * KIB);

    await broker.restart();
    expect(await producer.send({ topic: 'orders', key: 'A', body: 'A101' })).toMatchObject({ offset: 100 });
  });

  test('by size keeps the newest, and a new group starts at the oldest of those', async ({
    expect,
    onTestFinished,
  }) => {
    const { producer, consume, retained, sizeBytes } = await stage(
      { retentionBytes: 200 * KIB },
      onTestFinished,
    );
    await sendPadded(producer, named('A', 1, 600));
    await expect.poll(sizeBytes).toBeLessThan(220 * KIB);
    expect(await retained()).toBeGreaterThan(100);

    const { bodies } = await consume(billing);
    await expect.poll(() => bodies.at(-1)).toBe('A600');
    expect(bodies).toEqual(named('A', 601 - bodies.length, 600));
  });

  test.for(ORDERINGS)(
    'waits for a group that is offline, by %s',
    async (ordering, { expect, onTestFinished }) => {
      const { broker, producer, consume, retained, sizeBytes } = await stage(
        { retentionMs: 1 },
        onTestFinished,
      );
      await (await consume({ ...billing, ordering })).close();
      const names = interleaved(['A', 'B', 'C'], 1, 60);
      // Among the messages of a topic that nobody needs, so that some segments are rewritten and some stay.
      for (const name of names.slice(0, 30)) {
        await sendPadded(producer, [name]);
        await sendPadded(producer, named('N', 1, 8), 'noise');
      }
      await sendPadded(producer, names.slice(30));
      await sendPadded(producer, named('N', 1, 64), 'noise');
      await expect.poll(() => retained('noise')).toBe(0);
      expect(await retained()).toBe(names.length);

      await broker.restart();
      const { bodies } = await consume({ ...billing, ordering });
      await expect.poll(() => byKey(bodies)).toEqual(byKey(names));
      await expect.poll(sizeBytes).toBeLessThan(40 * KIB);
    },
  );

  test('keeps a parked key, with its positions, and frees the rest', async ({ expect, onTestFinished }) => {
    const { broker, admin, producer, consume, sizeBytes } = await stage({ retentionMs: 1 }, onTestFinished);
    const failing = await consume({ ...billing, retry: { maxAttempts: 1 } }, ({ key }) => {
      if (key === 'PARKED') throw new Error('no such account');
    });
    const sentAt: bigint[] = [];
    for (let number = 1; number <= 20; number++) {
      sentAt.push(
        (await producer.send({ topic: 'orders', key: 'PARKED', body: `PARKED${number}` })).position,
      );
      await sendPadded(producer, interleaved(someKeys(40), number, number));
    }
    await expect.poll(() => failing.bodies.length).toBe(800);
    await failing.close();
    await expect.poll(sizeBytes).toBeLessThan(64 * KIB);

    await broker.restart();
    const newcomer = await consume({ ...billing, group: 'newcomer' });
    const handledAt: bigint[] = [];
    const { bodies } = await consume(billing, ({ position }) => void handledAt.push(position));
    await admin.retryKey({ ...billing, key: 'PARKED' });
    await expect.poll(() => bodies).toEqual(named('PARKED', 1, 20));
    expect(handledAt).toEqual(sentAt);
    // What was kept for one group is no history for another: it would have holes.
    expect(newcomer.bodies).not.toContain('PARKED1');
  });

  test('keeps delayed messages and dead letters', async ({ expect, onTestFinished }) => {
    const { broker, admin, producer, consume, retained } = await stage({ retentionMs: 1 }, onTestFinished);
    const failing = await consume(
      { ...billing, retry: { maxAttempts: 1, onExhausted: 'dead-letter' } },
      () => {
        throw new Error('no such account');
      },
    );
    await sendPadded(producer, ['A1']);
    await expect.poll(() => admin.describeGroup('billing')).toMatchObject({ deadLetters: 1 });
    await failing.close();
    await producer.send({ topic: 'orders', key: 'B', body: 'B1', delayMs: 3000 });
    await sendPadded(producer, named('N', 1, 100), 'noise');
    await expect.poll(() => retained('noise')).toBe(0);

    await broker.restart();
    const { bodies } = await consume(billing);
    await admin.redriveDeadLetters({ group: 'billing' });
    await expect.poll(() => bodies.toSorted()).toEqual(['A1', 'B1']);
  });

  test.for(ORDERINGS)(
    'drops what is unfinished only if told to, and counts it, by %s',
    async (ordering, context) => {
      const { expect, onTestFinished } = context;
      const options = { retentionBytes: 200 * KIB, dropUnfinished: true };
      const { broker, admin, producer, consume, progress, sizeBytes } = await stage(options, onTestFinished);
      await admin.resetGroup({ ...billing, to: 'first' });
      await sendPadded(producer, named('A', 1, 600));
      await expect.poll(sizeBytes).toBeLessThan(220 * KIB);

      await broker.restart({ dropUnfinished: false });
      const { bodies } = await consume({ ...billing, ordering });
      await expect.poll(() => bodies.at(-1)).toBe('A600');
      const { expired } = await progress('billing');
      expect(expired).toBeGreaterThan(300);
      expect(bodies).toEqual(named('A', expired + 1, 600));
    },
  );
});

describe('at the disk limit', () => {
  test.for(ORDERINGS)(
    'sends are refused by name, acks go on, and sends resume, by %s',
    async (ordering, context) => {
      const { admin, producer, consume, sizeBytes } = await stage(
        { diskLimitBytes: 256 * KIB },
        context.onTestFinished,
      );
      await admin.resetGroup({ ...billing, to: 'first' });
      const send = (number: number) => sendPadded(producer, [`A${number}`]).catch((error) => error);
      let storedCount = 0;
      let refusal;
      while (storedCount < 1000 && !(refusal = await send(storedCount + 1))) storedCount++;
      expect(refusal).toMatchObject({
        code: 'DISK_FULL',
        retryable: true,
        message: expect.stringContaining('"billing"'),
      });
      expect(storedCount).toBeGreaterThan(150);
      expect(sizeBytes()).toBeLessThan(280 * KIB);

      const { bodies } = await consume({ ...billing, ordering });
      await expect.poll(() => send(storedCount + 1)).toBeUndefined();
      await expect.poll(() => bodies).toEqual(named('A', 1, storedCount + 1));
    },
  );

  test('of the file system, consumers still read and commit', async (context) => {
    const { broker, producer, consume, progress } = await stage({}, context.onTestFinished);
    await (await consume(billing)).close();
    await sendPadded(producer, named('A', 1, 10));
    await broker.restart({ diskReserveBytes: Number.MAX_SAFE_INTEGER });
    await expect(sendPadded(producer, ['A11'])).rejects.toMatchObject({ code: 'DISK_FULL' });

    const { bodies } = await consume(billing);
    await expect.poll(() => progress('billing')).toMatchObject({ lag: 0 });
    expect(bodies).toEqual(named('A', 1, 10));
  });
});
