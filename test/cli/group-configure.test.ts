import { expect, test } from 'vitest';
import { testSetup } from './run.ts';

test('group configure sets a retry policy, which group describe shows', async () => {
  const { ordermq, admin } = await testSetup();
  const policy = [
    '--max-attempts',
    '17',
    '--delay',
    '1s',
    '--max-delay',
    '2m',
    '--on-exhausted',
    'dead-letter',
  ];
  const text = 'after 1,000 to 120,000 ms, and dead-letter after 17 attempts';

  const [set, empty, half] = await Promise.all(
    [policy, [], ['--on-exhausted', 'park']].map((flags) =>
      ordermq('group', 'configure', 'billing', ...flags),
    ),
  );
  expect(set.stdout).toContain(text);
  expect(empty).toMatchObject({ status: 2, stderr: expect.stringContaining('--default-retry') });
  expect(half).toMatchObject({ status: 2, stderr: expect.stringContaining('--max-attempts') });
  expect((await ordermq('group', 'describe', 'billing')).stdout).toContain(text);

  expect((await ordermq('group', 'configure', 'billing', '--default-retry')).stdout).toContain(
    'without limit',
  );
  expect((await admin.describeGroup('billing')).retry).toEqual({
    delayMs: 100,
    maxDelayMs: 30_000,
    onExhausted: 'park',
  });
});
