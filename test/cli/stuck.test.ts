import { expect, test } from 'vitest';
import { formatStuckTime } from '../../src/cli/text.ts';
import { getStuck, stockSender } from '../support/stock-frames.ts';
import { testSetup } from './run.ts';

test('the commands name a stuck message, and suggest a key property', async () => {
  const { nameServer, ordermq, subscription } = await testSetup({ stuckAfterMs: 1 });
  await getStuck(nameServer);
  await stockSender(nameServer)({ KEYS: 'order-4\u001b[2J' });
  await expect.poll(async () => (await subscription('billing')).queues[0].stuck).toBeDefined();

  const [explain, list, group, topic] = await Promise.all(
    [
      ['key', 'explain', 'orders', 'order-3', '--group', 'billing'],
      ['key', 'list', 'orders', '--group', 'billing'],
      ['group', 'describe', 'billing'],
      ['topic', 'describe', 'orders'],
    ].map(async (args) => (await ordermq(...args)).stdout.replace(/\s+/g, ' ')),
  );
  expect(explain).toMatch(/blocked .*Stuck message: ID-2 Its key: order-2 Its offset: 1 Stuck for: \d+ s/);
  expect(list).toMatch(/order-2 0 on "broker-a" stuck \S+ \d+ s ID-2 2/);
  expect(group).toMatch(/STUCK QUEUE FOR AT OFFSET MESSAGE KEY broker-a 0 \d+ s 1 ID-2 order-2/);
  expect(topic).toContain('carries KEYS, such as "order-4\\u001b[2J"');
  expect(topic).toContain('--key-property KEYS');
});

test.for([
  [59_999, false, '59 s'],
  [200_000, false, '3 min 20 s'],
  [93_930_000, true, 'at least 26 h 5 min'],
])('%i ms are written in their two largest units', ([forMs, mayBeLonger, text]) => {
  expect(formatStuckTime({ forMs, mayBeLonger })).toBe(text);
});
