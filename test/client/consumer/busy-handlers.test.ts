// The members run in processes of their own, so that the broker goes on while they compute.
import { describe, expect, test } from 'vitest';
import { interleaved, named, someKeys } from '../../support/ledger.ts';
import { ORDERINGS, stage } from '../../support/stage.ts';

const starts = ({ lines }) =>
  lines.filter((line) => line.startsWith('start')).map((line) => line.split(' ')[1]);

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test('handlers that wake together, and compute for two leases in all, keep the lease', async () => {
    const { send, spawn, progress } = await stage({ queues: 64 });
    const names = interleaved(someKeys(96), 1, 1);
    await send(names);
    const member = spawn({ ordering, leaseMs: 1000 }, { computeMs: 32 });
    await member.waitForLine(/ready/);

    await expect.poll(async () => (await progress()).lag).toBe(0);
    expect(member.lines.filter((line) => line.startsWith('error'))).toEqual([]);
    expect(starts(member).sort()).toEqual(names.toSorted());
  });

  test.for([0, 10])(
    'a handler that blocks past its lease, and succeeds %i ms later, is not repeated',
    async (waitAfterMs) => {
      const { send, spawn, progress } = await stage({ queues: 1 });
      await send(named('A', 1, 2));
      const member = spawn({ ordering, leaseMs: 500 }, { computeMs: 800, waitAfterMs });
      await member.waitForLine(/ready/);

      await expect.poll(async () => (await progress()).lag).toBe(0);
      expect(member.lines).toContain('error LEASE_LOST');
      expect(starts(member)).toEqual(named('A', 1, 2));
    },
  );

  test('a key moves even if every member that takes it blocks past its lease', async () => {
    const { send, spawn, progress } = await stage({ queues: 1 });
    const members = [1, 2, 3].map(() => spawn({ ordering, leaseMs: 400 }, { computeMs: 700 }));
    await Promise.all(members.map((member) => member.waitForLine(/ready/)));
    await send(['A1']);

    await expect.poll(async () => (await progress()).lag).toBe(0);
    expect(members.flatMap(starts).length).toBeGreaterThan(1);
  });
});
