import { describe, expect, test } from 'vitest';
import { named } from '../../support/ledger.ts';
import { ORDERINGS, stage } from '../../support/stage.ts';

const starts = ({ lines }) =>
  lines.filter((line) => line.startsWith('start')).map((line) => line.split(' ')[1]);

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test('a killed member keeps its lane for its lease, and then another goes on', async () => {
    const { ledger, send, spawn, consume, progress } = await stage({ queues: 1 });
    const leaseMs = 1500;
    await send(named('A', 1, 100));
    const victim = spawn({ ordering, leaseMs }, { holdAt: 'A80' });
    await expect.poll(() => starts(victim)).toContain('A80');
    await expect.poll(async () => (await progress()).lag).toBe(21);
    const killedAtMs = Date.now();
    await victim.kill();

    await consume('heir', { ordering });
    await expect.poll(() => ledger.done).toEqual(named('A', 80, 100));
    // A closed socket is not a dead consumer.
    expect(ledger.attempts[0].startedAtMs - killedAtMs).toBeGreaterThan(leaseMs / 3);
  });

  test('a frozen member that thaws starts nothing it had fetched, and its ack is refused', async () => {
    const { ledger, send, spawn, consume, gate, progress } = await stage({ queues: 1 });
    const held = gate();
    await send(named('A', 1, 100));
    const frozen = spawn({ ordering, leaseMs: 1000, clientId: 'z' }, { holdAt: 'A80' });
    await frozen.waitForLine(/start A80/);
    frozen.signal('SIGSTOP');
    await consume('heir', { ordering }, (name) => name === 'A80' && held.opened);
    await expect.poll(() => ledger.started()).toContain('A80');

    frozen.writeLine('release');
    frozen.signal('SIGCONT');
    await expect.poll(() => frozen.lines).toContain('error LEASE_LOST');
    frozen.writeLine('close');
    await frozen.exited;
    expect(starts(frozen)).toEqual(named('A', 1, 80));
    await expect.poll(async () => (await progress()).lag).toBe(21);

    held.open();
    await expect.poll(() => ledger.done.slice(-21)).toEqual(named('A', 80, 100));
  });

  test('a message that crashes its consumer every time parks', async () => {
    const { send, spawn, explain } = await stage({ queues: 1 });
    await send(named('A', 1, 60));
    const options = { ordering, leaseMs: 600, retry: { maxAttempts: 2, delayMs: 1 } };
    let crashes = 0;
    let isAlive = false;
    const keepOneAlive = () => {
      if (isAlive) return;
      isAlive = true;
      void spawn(options, { crashAt: 'A50' }).exited.then(() => {
        crashes++;
        isAlive = false;
      });
    };
    await expect
      .poll(() => (keepOneAlive(), explain('A').catch(() => {})), { timeout: 50_000 })
      .toMatchObject({ state: 'parked', head: { preview: 'A50' }, attempts: 2, waiting: 10 });
    // The first crash cannot be laid at any one message's detector.
    expect(crashes).toBe(3);
  });

  test('the process exits once its consumer is closed', async () => {
    const { send, spawn } = await stage();
    await send(['A1']);
    const member = spawn({ ordering, leaseMs: 600_000, handlerTimeoutMs: 600_000 });
    await member.waitForLine(/start A1/);
    member.writeLine('close');
    await expect
      .poll(() => Promise.race([member.exited, Promise.resolve('running')]), { timeout: 8000 })
      .toBe(0);
  });
});
