import { expect, test } from 'vitest';
import { formatDuration } from '../../src/cli/text.ts';
import { testSetup } from './run.ts';
import { startOnTerminal } from './terminal.ts';

const DAY_MS = 86_400_000;

test('a duration is shown in its two largest units', () => {
  expect([0, 1, 1500, 90_000, 5_400_001, 90 * DAY_MS, DAY_MS + 1000].map(formatDuration)).toEqual([
    '0 s',
    '1 ms',
    '1 s 500 ms',
    '1 min 30 s',
    '1 h 30 min',
    '90 d',
    '1 d',
  ]);
});

test('a topic is created with its retention, and a terminal is asked before that is shortened', async () => {
  const { nameServer, ordermq, admin } = await testSetup();
  await ordermq('topic', 'create', 'payments', '--retention', '90d', '--dedup-window', '1h');
  const created = { retentionMs: 90 * DAY_MS, dedupWindowMs: 3_600_000 };
  const configure = (...flags) => startOnTerminal(nameServer, 'topic', 'configure', 'payments', ...flags);

  const { screen } = await configure('--default-retention').answer('n\n');
  expect(screen).toContain('older than 3 d. Until now it keeps them for 90 d');
  expect(await admin.describeTopic('payments')).toMatchObject(created);

  expect(await configure('--retention', '100d').ended).toMatchObject({ status: 0 });
  expect((await ordermq('topic', 'describe', 'payments')).stdout).toMatch(/Retention: +100 d\n/);
});

test('an abandoned group is shown, is told to expire, and leaves its topic', async () => {
  const { nameServer, ordermq, admin, producer, subscription } = await testSetup({ stuckAfterMs: 1 });
  await producer.send({ topic: 'orders', body: 'A1' });
  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  await expect.poll(async () => (await subscription('billing')).abandoned).toBeDefined();
  const onTerminal = (...args) => startOnTerminal(nameServer, 'group', ...args).answer('y\n');

  expect((await onTerminal('configure', 'billing', '--expire-after', '7d')).screen).toContain(
    'no member on "orders", and 1 message',
  );
  const [list, description] = await Promise.all([
    ordermq('group', 'list'),
    ordermq('group', 'describe', 'billing'),
  ]);
  expect(list.stdout).toMatch(/HOLDS THE LOG\nbilling .* orders +orders\n/);
  expect(description.stdout).toMatch(
    /Expires: +after 7 d[^]*Abandoned for:.*\nExpires in: +6 d 23 h[^]*group unsubscribe/,
  );

  await ordermq('group', 'configure', 'billing', '--no-expire-after');
  expect((await onTerminal('unsubscribe', 'billing', '--topic', 'orders')).screen).toContain(
    'skips 1 unfinished',
  );
  expect(await admin.listGroups()).toEqual([]);
});
