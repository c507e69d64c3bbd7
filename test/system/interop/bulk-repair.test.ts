import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { CLI, testBrokerProcess } from '../../support/broker-process.ts';
import { clientsOf } from '../../support/clients.ts';

const KEYS = 100_000;
const STEPS = 2;
const orders = { group: 'billing', topic: 'orders' };

test('one command releases 100,000 parked keys, which drain in order while a healthy key flows', async () => {
  const broker = await testBrokerProcess();
  const { admin, producer, consume } = clientsOf(broker.address);
  await admin.createTopic(orders.topic);
  const send = (key: string, step: number) => producer.send({ topic: orders.topic, key, body: String(step) });
  for (let step = 0; step < STEPS; step++) {
    for (let first = 0; first < KEYS; first += 5000)
      await Promise.all(Array.from({ length: 5000 }, (_, at) => send(`order-${first + at}`, step)));
  }

  const outage = new Error('The database is down');
  let isDown = true;
  const nextSteps = new Map<string, number>();
  const outOfOrder: string[] = [];
  let drained = 0;
  let onHealthy = () => {};
  await consume({ ...orders, retry: { maxAttempts: 1 } }, ({ key, body }) => {
    if (isDown) throw outage;
    if (Number(body.toString()) !== (nextSteps.get(key) ?? 0)) outOfOrder.push(key);
    nextSteps.set(key, Number(body.toString()) + 1);
    if (key === 'healthy') onHealthy();
    else drained++;
  });
  await expect
    .poll(() => admin.listKeyErrors(orders), { timeout: 150_000, interval: 500 })
    .toMatchObject({ errors: [{ error: outage.message, parked: KEYS }] });

  isDown = false;
  const command = ['key', 'retry', orders.topic, '--all', '--group', orders.group, '--json'];
  const released = promisify(execFile)(process.execPath, [CLI, ...command, '--name-server', broker.address]);
  // Measured in messages of the backlog, and so the same on any machine.
  const overtakers: number[] = [];
  const isDraining = () => drained < KEYS * STEPS;
  for (let step = 0; isDraining() && step < 100_000; step++) {
    const handled = new Promise<void>((resolve) => (onHealthy = resolve));
    await send('healthy', step);
    const drainedBefore = drained;
    await handled;
    overtakers.push(drained - drainedBefore);
  }

  expect(JSON.parse((await released).stdout)).toEqual({ count: KEYS });
  await admin.waitUntilDrained(orders);
  expect({ drained, outOfOrder }).toEqual({ drained: KEYS * STEPS, outOfOrder: [] });
  expect(Math.max(...overtakers)).toBeLessThan(KEYS / 10);
});
