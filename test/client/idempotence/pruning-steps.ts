// What pruning removes, and what becomes of a message whose mark is gone. Every store goes through these.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { idempotent } from '../../../src/index.ts';
import { copyOf, messageAt } from './messages.ts';
import { stage } from './operator-steps.ts';

const REFUSAL = { code: 'CONFLICT', message: expect.stringContaining('pruned') };
const ONE_ATTEMPT = { retry: { maxAttempts: 1, onExhausted: 'dead-letter' } };

/** A time after all that has happened, and before all that will. */
export async function moment() {
  await sleep(3);
  const now = new Date();
  await sleep(3);
  return now;
}

/** Each call resolves to whether the message was applied. */
export function deliveriesTo(store, work = async () => {}) {
  return async (message, group = 'g') => {
    let isApplied = false;
    const handler = idempotent(() => ((isApplied = true), work()), store);
    await handler(message, { group, signal: new AbortController().signal });
    return isApplied;
  };
}

export const inLane = (key: string, position: number, atMs: number) =>
  messageAt(position, atMs, { key, lane: `log.1/:${key}` });

export function testPruning(newLedger): void {
  test('prune removes old marks, and a message that may have had one fails rather than repeats', async () => {
    const { store } = newLedger();
    const deliver = deliveriesTo(store);
    await deliver(inLane('idle', 5, 500));
    await deliver(inLane('idle', 5, 500), 'other');
    const olderThan = await moment();
    await deliver(inLane('behind', 1, 100));

    expect(await store.prune({ olderThan, group: 'g' })).toBe(1);
    await expect(deliver(inLane('idle', 5, 500))).rejects.toMatchObject(REFUSAL);
    expect(await deliver(inLane('idle', 5, 500), 'other')).toBe(false);
    expect(await deliver(inLane('behind', 2, 200))).toBe(true);
    expect(await deliver(inLane('idle', 6, 501))).toBe(true);
    expect(await deliver(inLane('idle', 5, 500))).toBe(false);
    expect(await deliver(copyOf(inLane('delayed', 3, 300), 7, 600))).toBe(true);
    expect([await store.prune({ olderThan }), await store.prune({ olderThan })]).toEqual([1, 0]);
  });

  test('what was pruned stays refused through later prunes, until the group is cleared', async () => {
    const { store } = newLedger();
    const deliver = deliveriesTo(store);
    await deliver(inLane('a', 5, 500));
    const olderThan = await moment();
    await deliver(inLane('b', 1, 100));
    expect([await store.prune({ olderThan }), await store.prune({ olderThan: await moment() })]).toEqual([
      1, 1,
    ]);
    await expect(deliver(inLane('a', 5, 500))).rejects.toMatchObject(REFUSAL);
    await store.clear('g');
    expect(await deliver(inLane('a', 5, 500))).toBe(true);
  });

  test("a mark from a clock that ran ahead stays, and holds up no one else's message", async () => {
    const { store } = newLedger();
    const deliver = deliveriesTo(store);
    await deliver(inLane('a', 1, Date.now() + 86_400_000));
    expect(await store.prune({ olderThan: await moment() })).toBe(0);
    expect(await deliver(inLane('b', 2, Date.now()))).toBe(true);
  });

  test("onPruned: 'apply' lets an old message through", async () => {
    const { store } = newLedger({ onPruned: 'apply' });
    const deliver = deliveriesTo(store);
    await deliver(inLane('a', 5, 500));
    await store.prune({ olderThan: await moment() });
    expect(await deliver(inLane('b', 1, 100))).toBe(true);
  });

  test('after a prune, a replay and its redrive repeat nothing, and an old dead letter is applied', async () => {
    const ledger = newLedger();
    const { refused, send, drain, reset, redrive, deadLetters } = await stage(ledger);
    refused.add('dead');
    await send(['paid']);
    await send(['dead'], { key: 'b' });
    await drain(ONE_ATTEMPT);
    refused.clear();
    expect(await ledger.store.prune({ olderThan: await moment() })).toBe(2);
    await redrive();
    await drain();
    await reset();
    await drain(ONE_ATTEMPT);
    expect(await deadLetters()).toBe(1);
    await redrive();
    await drain(ONE_ATTEMPT);
    expect(await ledger.read()).toEqual(['paid', 'dead']);
  });

  test('prune refuses bad options by name, and stops at its signal', async () => {
    const { store } = newLedger();
    await deliveriesTo(store)(inLane('a', 1, 100));
    const olderThan = await moment();
    for (const bad of [undefined, 86_400_000, '2020-01-01', new Date(NaN), new Date(Date.now() + 60_000)])
      await expect(store.prune({ olderThan: bad })).rejects.toThrow('olderThan must be a Date in the past');
    await expect(store.prune({ olderThan, group: null })).rejects.toThrow('group must be');
    await expect(store.prune({ olderThan, topic: 't' })).rejects.toThrow('does not know "topic"');
    await expect(store.prune({ olderThan, signal: AbortSignal.abort() })).rejects.toMatchObject({
      code: 'ABORTED',
    });
    expect(() => newLedger({ onPruned: 'drop' })).toThrow('onPruned must be');
    expect(await store.prune({ olderThan })).toBe(1);
  });
}
