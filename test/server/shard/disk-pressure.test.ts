import { setTimeout as sleep } from 'node:timers/promises';
import { describe, test, vi } from 'vitest';
import type { BrokerOptions } from '../../../src/broker.ts';
import { Producer } from '../../../src/index.ts';
import { KIB } from '../../../src/model/limits.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { named } from '../../support/ledger.ts';
import { sendPadded } from '../../support/log-files.ts';

const billing = { group: 'billing', topic: 'orders' };
const HOUR_MS = 3_600_000;

async function stage(options: BrokerOptions, onFinished: Parameters<typeof testBroker>[1]) {
  const broker = await testBroker(options, onFinished);
  const clients = clientsOf(broker.address, onFinished);
  const send = (name: string, topic = 'orders') =>
    sendPadded(clients.producer, [name], topic).catch((error) => error);
  return {
    ...clients,
    broker,
    send,
    async sendUntilRefused() {
      for (let count = 0; count < 200; count++) {
        const refusal = await send(`A${count + 1}`);
        if (refusal) return { count, refusal };
      }
      throw new Error('No send was refused');
    },
    delay: (count: number, body = '') =>
      Promise.all(
        named('D', 1, count).map((key) =>
          clients.producer.send({ topic: 'later', key, body: key + body, delayMs: HOUR_MS }),
        ),
      ),
  };
}

describe.concurrent('near the disk limit', () => {
  const options = { diskLimitBytes: 64 * KIB };

  test('messages wait for their first group, and the refusal names their topic', async (context) => {
    const { expect } = context;
    const { consume, send, sendUntilRefused } = await stage(options, context.onTestFinished);
    const { count, refusal } = await sendUntilRefused();
    expect(refusal).toMatchObject({ code: 'DISK_FULL', message: expect.stringContaining('topic "orders"') });

    const { bodies } = await consume(billing);
    await expect.poll(() => bodies).toEqual(named('A', 1, count));
    await expect.poll(() => send('B1')).toBeUndefined();
  });

  test('what waits for a first group still goes when it is old', async ({ expect, onTestFinished }) => {
    const { send, sendUntilRefused } = await stage({ ...options, retentionMs: 1500 }, onTestFinished);
    await sendUntilRefused().catch(() => {}); // On a slow machine the first are old before the log is full.
    await expect.poll(() => send('B1')).toBeUndefined();
  });

  test('with accounts, the refusal names nothing that the sender may not see', async (context) => {
    const credentials = { accessKey: 'shop', secretKey: 'a secret of the shop' };
    const accounts = [{ ...credentials, topics: { orders: ['admin'] } }] as const;
    const { address } = await testBroker({ ...options, accounts }, context.onTestFinished);
    await using producer = new Producer({ nameServer: address, credentials });
    const refusal = await sendPadded(producer, named('A', 1, 200)).catch((error) => error);
    context.expect(refusal.message).toMatch(/disk is full: [^"]*log says what holds it/);
  });
});

describe.concurrent('a log that delayed messages keep over its size', () => {
  test('takes a small send without writing them all down again', async ({ expect, onTestFinished }) => {
    const options = { retentionBytes: 64 * KIB, segmentBytes: 256 * KIB };
    const { producer, delay } = await stage(options, onTestFinished);
    await delay(1500);
    const send = async () => {
      // Retention looks twice a second.
      await sleep(600);
      return (await producer.send({ topic: 'orders', key: 'A', body: 'x' })).position;
    };
    const [first, second, third] = [await send(), await send(), await send()];
    expect(Math.max(Number(second - first), Number(third - second))).toBeLessThan(KIB);
  });
});

test('with dropUnfinished, what a reset brought back is counted when it is passed over', async (context) => {
  const { expect, onTestFinished } = context;
  const options = { retentionBytes: 256 * KIB, dropUnfinished: true };
  const { broker, admin, producer, consume, progress, delay } = await stage(options, onTestFinished);
  // Delayed messages hold the first segments, each of which has one message of the group's.
  for (const name of named('A', 1, 10)) {
    await sendPadded(producer, [name]);
    await delay(1, 'x'.repeat(32 * KIB));
  }
  await admin.resetGroup({ ...billing, to: 'last' });
  await sendPadded(producer, named('N', 1, 40), 'noise');
  await expect
    .poll(async () => (await admin.describeTopic('noise')).queues.some((q) => q.minOffset))
    .toBe(true);

  await admin.resetGroup({ ...billing, to: 'first' });
  await sendPadded(producer, named('A', 11, 80));
  await expect.poll(async () => (await progress('billing')).lag).toBeLessThan(40);
  await broker.restart({ dropUnfinished: false });
  const { expired } = await progress('billing');
  await sendPadded(producer, ['A81']);
  const { bodies } = await consume(billing);
  await expect.poll(() => bodies).toEqual(named('A', expired + 1, 81));
});

test('messages that age out before any group has come are counted in the log', async (context) => {
  const written = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  context.onTestFinished(() => written.mockRestore());
  const { producer } = await stage({ retentionMs: 1, logLevel: 'warn' }, context.onTestFinished);
  await sendPadded(producer, named('A', 1, 5));
  const counted = () =>
    written.mock.calls
      .filter(([line]) => String(line).includes('no group had read'))
      .map(([line]) => JSON.parse(String(line)))
      .reduce((sum, { topic, count }) => sum + (topic === 'orders' ? count : 0), 0);
  await context.expect.poll(counted).toBe(5);
});
