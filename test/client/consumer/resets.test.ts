import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { byKey } from '../../support/ledger.ts';
import { failOn, group, ORDERINGS, stage, topic } from '../../support/stage.ts';

/** A2 has been parked since before the time, and B has had no trouble. */
async function troubledStage(ordering) {
  const staged = await stage({ queues: 2 });
  const { ledger, send, consume, explain } = staged;
  const consumer = await consume('old', { ordering, tags: 'order', retry: { maxAttempts: 1 } }, failOn('A2'));
  await send(['A1', 'B1', 'A2', 'A3'], { tag: 'order' });
  await send(['A0'], { tag: 'other' });
  await sleep(5);
  const to = new Date();
  await sleep(5);
  await send(['B2', 'A4'], { tag: 'order' });
  await send(['B0'], { tag: 'other' });
  await expect.poll(() => explain('A')).toMatchObject({ state: 'parked' });
  await expect.poll(() => ledger.done).toContain('B2');
  await consumer.close();
  ledger.done.length = 0;
  return { ...staged, to, resume: () => consume('new', { ordering, tags: 'order' }) };
}

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test('a reset to a time keeps what is unfinished before it, and replays nothing else', async () => {
    const { admin, to, resume, progress, restartBroker, expectDone } = await troubledStage(ordering);
    expect(await admin.resetGroup({ group, topic, to })).toEqual({ replayed: 1, skipped: 0 });
    await restartBroker();
    await resume();
    await expectDone(['A2', 'A3', 'A4', 'B2']);
    expect((await progress()).skipped).toBe(0);
  });

  test('with skipUnfinished it passes that over, and counts it', async () => {
    const { admin, to, resume, progress, expectDone } = await troubledStage(ordering);
    expect(await admin.resetGroup({ group, topic, to, skipUnfinished: true })).toEqual({
      replayed: 1,
      skipped: 2,
    });
    await resume();
    await expectDone(['A4', 'B2']);
    expect((await progress()).skipped).toBe(2);
  });

  test('a dry run counts and changes nothing, and a reset to the end always skips', async () => {
    const { admin, progress, explain } = await troubledStage(ordering);
    expect(await admin.resetGroup({ group, topic, to: 'first', dryRun: true })).toEqual({
      replayed: 3,
      skipped: 0,
    });
    expect(await admin.resetGroup({ group, topic, to: 'last', dryRun: true })).toEqual({
      replayed: 0,
      skipped: 3,
    });
    expect(await explain('A')).toMatchObject({ state: 'parked', waiting: 2 });

    expect(await admin.resetGroup({ group, topic, to: 'last' })).toEqual({ replayed: 0, skipped: 3 });
    expect(await progress()).toMatchObject({ lag: 0, skipped: 3 });
  });

  test('a reset to a time that a group has not reached loses nothing, and a new group starts there', async () => {
    const { admin, ledger, send, consume, expectDone } = await stage();
    await (await consume('first', { ordering })).close();
    await send(['A1', 'B1']);
    await sleep(5);
    const to = new Date();
    await sleep(5);
    await send(['A2']);
    for (const name of [group, 'audit'])
      expect(await admin.resetGroup({ group: name, topic, to })).toEqual({ replayed: 0, skipped: 0 });
    await consume('second', { ordering });
    await expectDone(['A1', 'B1', 'A2']);
    await consume('auditor', { ordering, group: 'audit' });
    await expect.poll(() => byKey(ledger.startedBy('auditor'))).toEqual({ A: ['A2'] });
  });
});

test('the lag after a reset to a time counts each message once', async () => {
  const { admin, to, consume, explain, progress } = await troubledStage('key');
  await admin.resetGroup({ group, topic, to });
  await consume('new', { tags: 'order', retry: { maxAttempts: 1 } }, failOn('A2', 'B2'));
  await expect.poll(() => explain('B')).toMatchObject({ state: 'parked' });
  expect((await progress()).lag).toBe(4);
});
