import { expect, test, vi } from 'vitest';
import { ShardState } from '../../src/core/shard-state.ts';
import { RETRY } from './rig.ts';

test('only a commit that reaches a mark wakes the pulls of a resized topic, or has its gates found again', () => {
  const clock = { wallMs: () => 0, steadyMs: () => 0 };
  const state = new ShardState({ clock, maxLanes: 100, resizeSettleMs: 1 });
  const log = { nextPosition: 0, appendMessage: () => 0, appendState() {}, defer() {} };
  let wakeUps = 0;
  state.lead(log, { subscriptionChanged: () => wakeUps++, rebalanceNeeded() {} });
  const topic = state.topics.create('orders', { queues: 1 }, 1);
  topic.applyMessage(0, 9);
  state.resizer.resize(topic, 2);
  topic.applyMessage(0, 19);
  const subscription = state.groups.ensureSubscription('billing', 'orders');
  subscription.commitOffset(0, 0);
  const effectOfCommit = (offset: number) => {
    const [gatesBefore, wakeUpsBefore] = [subscription.closedGates(), wakeUps];
    subscription.commitOffset(0, offset);
    const gates = subscription.closedGates();
    return { isClosed: !!gates[1], isFoundAgain: gates !== gatesBefore, wakes: wakeUps > wakeUpsBefore };
  };

  expect([9, 10, 15, 5].map(effectOfCommit)).toEqual([
    { isClosed: true, isFoundAgain: false, wakes: false },
    { isClosed: false, isFoundAgain: true, wakes: true },
    { isClosed: false, isFoundAgain: false, wakes: false },
    { isClosed: true, isFoundAgain: true, wakes: true },
  ]);
});

/** One member holds two queues. Queue 0 is at the mark of a gate that queue 1 has yet to reach. */
function holderAtGate() {
  const clock = { wallMs: () => 0, steadyMs: () => 0 };
  const state = new ShardState({ clock, maxLanes: 100, resizeSettleMs: 1 });
  const log = { nextPosition: 0, appendMessage: () => 0, appendState() {}, defer() {} };
  const events = { subscriptionChanged() {}, rebalanceNeeded: vi.fn<() => void>() };
  state.lead(log, events);
  const topic = state.topics.create('orders', { queues: 2 }, 2);
  for (const queueId of [0, 1]) topic.applyMessage(queueId, 9);
  state.resizer.resize(topic, 3);
  topic.applyMessage(0, 19);
  const subscription = state.groups.ensureSubscription('billing', 'orders');
  const { queueFailures } = subscription;
  const locks = [0, 1].map((queueId) => subscription.locks.acquire('holder', queueId, 1000)!);
  subscription.commitOffset(0, 10);
  const crash = () => queueFailures.noteCrash({ retry: RETRY }, locks);
  const parked = () => locks.map((lock) => queueFailures.grantOf(lock).parked);
  return { subscription, queueFailures, events, crash, parked };
}

test('a queue that waits at a gate is not blamed for a crash', () => {
  const { queueFailures, crash } = holderAtGate();
  crash();
  crash();
  expect(queueFailures.queueIds()).toEqual([1]);
});

test('after a crash, a queue that waits at a gate has its turn only once the gate opens', () => {
  const { subscription, queueFailures, events, parked } = holderAtGate();
  const failure = {
    state: 'failing',
    attempts: 1,
    error: '',
    nextTryAtMs: 0,
    delayMs: 0,
    crashed: true,
  } as const;
  for (const queueId of [0, 1]) queueFailures.set(queueId, failure);
  expect(parked()).toEqual([true, false]);

  subscription.commitOffset(1, 9);
  expect(parked()).toEqual([true, false]);

  events.rebalanceNeeded.mockClear();
  subscription.commitOffset(1, 10);
  expect(parked()).toEqual([false, false]);
  expect(events.rebalanceNeeded).toHaveBeenCalled();
});
