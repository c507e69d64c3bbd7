import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';

const [topic, group] = ['orders', 'billing'];
const start = async () => clientsOf((await testBroker()).address);
const decline = () => {
  throw new Error('card declined');
};

test.for(['key', 'queue'])(
  'by %s, it waits for the last handler, and for what handlers send',
  async (ordering) => {
    const { admin, producer, consume } = await start();
    const other = { orders: 'payments', payments: 'orders' };
    const seen = [];
    for (const name of Object.keys(other)) {
      await consume({ group, topic: name, ordering }, async ({ body }) => {
        const hops = Number(body);
        await sleep(5);
        if (hops > 0) await producer.send({ topic: other[name], key: 'a', body: String(hops - 1) });
        seen.push(hops);
      });
    }
    await producer.send({ topic, key: 'a', body: '9' });
    await admin.waitUntilDrained({ group });
    expect(seen).toHaveLength(10);
  },
);

test('it waits for a delayed message that is due, and not for one that is not', async () => {
  const { admin, producer, consume } = await start();
  const { bodies } = await consume({ group, topic });
  await producer.send({ topic, key: 'a', body: 'tomorrow', delayMs: 86_400_000 });
  for (const body of ['1', '2', '3']) {
    await producer.send({ topic, key: 'a', body, delayMs: 5 });
    await sleep(10);
    await admin.waitUntilDrained({ group });
    expect(bodies.at(-1)).toBe(body);
  }
});

test('dead letters and filtered messages are finished', async () => {
  const { admin, producer, consume, progress } = await start();
  await consume(
    { group, topic, tags: 'paid', retry: { maxAttempts: 1, onExhausted: 'dead-letter' } },
    decline,
  );
  for (const tag of ['paid', 'created']) await producer.send({ topic, key: 'a', tag, body: 'x' });
  await admin.waitUntilDrained({ group });
  expect(await progress(group)).toMatchObject({ lag: 0, deadLettered: 1, filtered: 1 });
});

test('a parked key ends the wait at once, by name, but not a wait for another topic', async () => {
  const { admin, producer, consume } = await start();
  await consume({ group, topic, retry: { maxAttempts: 1 } }, decline);
  await consume({ group, topic: 'payments' });
  await producer.send({ topic, key: 'order-17', body: 'x' });
  await expect(admin.waitUntilDrained({ group })).rejects.toMatchObject({
    code: 'CONFLICT',
    message: expect.stringContaining('In "orders", the key "order-17" is parked: "card declined"'),
  });
  await admin.waitUntilDrained({ group, topic: 'payments' });
});

test('a timeout says what is left, and a signal ends the wait', async () => {
  const { admin, producer, consume, progress } = await start();
  await consume({ group, topic, retry: { delayMs: 30_000 } }, decline);
  for (const body of ['1', '2']) await producer.send({ topic, key: 'order-17', body });
  await expect.poll(async () => (await progress(group)).lanes.failing).toBe(1);
  await expect(admin.waitUntilDrained({ group, timeoutMs: 50 })).rejects.toMatchObject({
    code: 'TIMEOUT',
    message: expect.stringMatching(/messages: 2\. .*"order-17" is failing: "card declined"/),
  });
  const signal = AbortSignal.timeout(50);
  await expect(admin.waitUntilDrained({ group, signal })).rejects.toMatchObject({ code: 'ABORTED' });
});

test('a mistyped group or topic is not taken for drained', async () => {
  const { admin, consume } = await start();
  await consume({ group, topic });
  await admin.configureGroup('idle', { retry: {} });
  for (const options of [{ group: 'biling' }, { group, topic: 'order' }, { group: 'idle' }])
    await expect(admin.waitUntilDrained(options)).rejects.toMatchObject({ code: 'GROUP_NOT_FOUND' });
});
