import { expect, test } from 'vitest';
import type { IndexEntry } from '../../src/model/log.ts';
import { LaneFeeder } from '../../src/server/shard/lane-feeder.ts';
import type { Shard } from '../../src/server/shard/shard.ts';
import { leadingState, LINK, RETRY } from './rig.ts';

test('an ack that moves one lane on during a sweep does not make it pass over another lane', () => {
  const entries = ['a', 'b', 'a', 'a'].map(
    (key, offset) => ({ key, offset, position: 100 * (offset + 1), sizeBytes: 1, queueId: 0 }) as IndexEntry,
  );
  const pageFrom = (from: number) => ({
    from,
    next: 500,
    entries: entries.filter(({ position }) => position >= from),
  });

  const before = leadingState();
  before.topics.create('orders', { queues: 1 }, 1);
  const terms = { ordering: 'key', tags: '*', from: 'first', leaseMs: 1000, retry: RETRY } as const;
  before.membership.join({ group: 'billing', topic: 'orders', member: 'm', ...terms }, [], LINK);
  const held = before.groups.getSubscription('billing', 'orders');
  held.lanes.scanner.advance(pageFrom(0));
  const credit = { maxMessages: 4, maxBytes: 100, maxRun: 2 };
  const { epoch, runs } = held.lanes.grant(held.members.get('m')!, credit, 2)!;
  expect(runs).toEqual([['a', 2, 1]]);

  // After a restart no lane knows its messages, so both join a sweep. The first page ends before any of b's.
  const { lanes, members } = leadingState(before.snapshot()).groups.getSubscription('billing', 'orders');
  lanes.scanner.fill({ from: lanes.scanner.sweepWants()!, next: 150, entries: entries.slice(0, 1) });
  lanes.settle(members.get('m')!, [{ lane: 'a', epoch, next: 301, remaining: 0 }]);
  lanes.scanner.fill(pageFrom(lanes.scanner.sweepWants()!));

  expect(lanes.table.get('b')?.head).toBe(200);
  expect(lanes.table.get('a')?.head).toBe(400);
});

test('retries that are due, however many, do not keep the cursor from the keys behind them', () => {
  const state = leadingState();
  state.topics.create('orders', { queues: 1 }, 1);
  const terms = { ordering: 'key', tags: '*', from: 'first', leaseMs: 1000, retry: RETRY } as const;
  state.membership.join({ group: 'billing', topic: 'orders', member: 'm', ...terms }, [], LINK);
  const { lanes, members } = state.groups.getSubscription('billing', 'orders');
  const count = 20_000;
  const entries = Array.from(
    { length: count },
    (_, offset) => ({ key: `k${offset}`, offset, position: offset, sizeBytes: 1, queueId: 0 }) as IndexEntry,
  );
  lanes.scanner.advance({ from: 0, next: count, entries });
  expect(lanes.scanner.cursorWants).toBeUndefined();

  const member = members.get('m')!;
  const { epoch } = lanes.grant(member, { maxMessages: count, maxBytes: count, maxRun: 1 }, 1)!;
  const failures = entries.map(({ key, position }) => ({
    lane: key!,
    epoch,
    next: position,
    remaining: 1,
    error: 'down',
  }));
  lanes.settle(member, failures);
  expect(lanes.scheduler.ready.size).toBe(count);
  expect(lanes.scanner.cursorWants).toBe(count);
});

test('an index page that was chosen before a reset does not take the cursor past what the reset brings back', async () => {
  const state = leadingState();
  state.topics.create('orders', { queues: 1 }, 1).applyMessage(0, 0);
  const terms = { ordering: 'key', tags: '*', from: 'last', leaseMs: 1000, retry: RETRY } as const;
  state.membership.join({ group: 'billing', topic: 'orders', member: 'm', ...terms }, [1], LINK);
  const subscription = state.groups.getSubscription('billing', 'orders');
  const entry = { key: 'a', offset: 0, position: 100, sizeBytes: 1, queueId: 0 };

  // The catalog passes over segments that the group has finished, and may then wait for the disk.
  const scanTopic = async (_topicId: number, from: number, floorOf: (queueId: number) => number) => {
    const entries = floorOf(0) > 0 ? [] : [entry];
    if (subscription.generation === 0) subscription.reset([]);
    return { from, next: 500, entries };
  };
  const shard = {
    store: { catalog: { end: 500, scanTopic } },
    settings: {},
    space: { isCramped: false },
    reportFailureOf: () => () => {},
  };
  const { job } = new LaneFeeder(shard as unknown as Shard, subscription);
  job.wake();
  await job.idle;

  expect(subscription.lanes.table.get('a')?.head).toBe(100);
});
