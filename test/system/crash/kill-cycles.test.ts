import { expect, test } from 'vitest';
import { runKillCycles } from './kill-cycles.ts';

test('keeps every promise across SIGKILLs of a real broker', { timeout: 180_000 }, async () => {
  const { history, violations } = await runKillCycles(3);
  expect(violations).toEqual([]);
  expect(history.log.size).toBeGreaterThan(0);
});
