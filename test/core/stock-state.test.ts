import { expect, test } from 'vitest';
import { Broadcasters } from '../../src/core/topics/broadcasters.ts';
import { TagFilter } from '../../src/model/tag-filter.ts';
import { leadingState } from './rig.ts';

const fromCheckpoint = (state) => leadingState(JSON.parse(JSON.stringify([...state.snapshot()])));

test('a checkpoint keeps how far stock clients have followed each move', () => {
  const state = leadingState();
  state.topics.create('orders', {}, 3);
  const subscription = state.groups.ensureSubscription('billing', 'orders');
  subscription.reset([]);
  subscription.moves.setStage(1, 'unconfirmed');
  subscription.moves.setStage(2, undefined);

  const { moves } = fromCheckpoint(state).groups.getSubscription('billing', 'orders');
  expect([0, 1, 2].map((queueId) => moves.stageOf(queueId))).toEqual(['pending', 'unconfirmed', undefined]);
});

test('a checkpoint keeps which groups had a place in a deleted topic, and each is moved once', () => {
  const before = leadingState();
  before.topics.create('orders', {}, 1);
  before.groups.ensureSubscription('billing', 'orders').setOffsets([[0, 0]]);
  before.deleteTopic('orders');

  const { topics, groups, formerGroups } = fromCheckpoint(before);
  topics.create('orders', {}, 1);
  const stageOnArrival = (group: string) => {
    const subscription = groups.ensureSubscription(group, 'orders');
    subscription.moves.setStage(0, undefined);
    formerGroups.settle(subscription);
    return subscription.moves.stageOf(0);
  };
  expect(['billing', 'billing', 'other'].map(stageOnArrival)).toEqual(['pending', undefined, undefined]);
});

test('a checkpoint keeps which stock member is the newer, until the older starts again', () => {
  const declare = (state, id: string, tags: string) => {
    const subscription = state.groups.ensureSubscription('billing', 'orders');
    subscription.stockTags.declare(id, new TagFilter(tags), new Map());
    return subscription.filter.expression;
  };
  const before = leadingState();
  declare(before, 'old', 'A');
  declare(before, 'new', 'A || B');

  const state = fromCheckpoint(before);
  expect(declare(state, 'old', 'A')).toBe('A || B');
  state.groups.getSubscription('billing', 'orders').stockTags.forget('old');
  expect(declare(state, 'old', 'A')).toBe('A');
});

test('a broadcasting consumer that vanishes counts until it has missed two heartbeats', () => {
  let nowMs = 0;
  const broadcasters = new Broadcasters({ wallMs: () => nowMs, steadyMs: () => nowMs });
  broadcasters.hearFrom('one');
  const isEmptyAt = (timeMs: number) => {
    nowMs = timeMs;
    broadcasters.tick();
    return broadcasters.isEmpty;
  };
  expect([60_000, 70_000].map(isEmptyAt)).toEqual([false, true]);
});
