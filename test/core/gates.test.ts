import { expect, test } from 'vitest';
import { ShardState } from '../../src/core/shard-state.ts';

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
