import { expect, test } from 'vitest';
import { SHARD_LIMITS } from '../../src/core/limits.ts';
import { ROUND_MESSAGES_MAX } from '../../src/model/relayed-send.ts';
import { leadingState } from './rig.ts';

const idsOf = (letters: string) => letters.replaceAll(/./g, (letter) => letter.repeat(32));

function store({ outboxes }, term: string, round: number, letters: string, outbox = 'shop') {
  const batch = { outbox, term, round, ids: idsOf(letters) };
  outboxes.check(batch);
  outboxes.recordStored(batch);
}

test('each term is told the last round that stored anything, until a later round begins', () => {
  const first = leadingState();
  expect(first.outboxes.open('shop', 'one')).toBe('');
  store(first, 'one', 1, 'A');
  store(first, 'one', 2, 'B');
  store(first, 'one', 2, 'C');
  expect(first.outboxes.open('shop', 'dies at once')).toBe(idsOf('BC'));

  const state = leadingState(first.snapshot());
  expect(state.outboxes.open('shop', 'two')).toBe(idsOf('BC'));
  expect(() => store(state, 'one', 3, 'D')).toThrow('no longer takes this relay');
  store(state, 'two', 1, 'D');
  expect(state.outboxes.open('shop', 'three')).toBe(idsOf('D'));
  state.outboxes.settle({ outbox: 'shop', term: 'three', round: 1 });
  expect(state.outboxes.open('shop', 'four')).toBe('');
});

test('a request to settle that comes late forgets nothing', () => {
  const state = leadingState();
  state.outboxes.open('shop', 'one');
  store(state, 'one', 3, 'A');
  expect(() => state.outboxes.settle({ outbox: 'shop', term: 'one', round: 2 })).toThrow('no longer takes');
  expect(state.outboxes.open('shop', 'two')).toBe(idsOf('A'));
});

test('a round is bounded, and takes only message ids', () => {
  const state = leadingState();
  state.outboxes.open('shop', 'one');
  expect(() => store(state, 'one', 0, 'A')).toThrow('a number above 0');
  expect(() => store(state, 'one', 1, 'x')).toThrow('message ids');
  store(state, 'one', 1, 'A'.repeat(ROUND_MESSAGES_MAX));
  expect(() => store(state, 'one', 1, 'B')).toThrow('at most 2048');
});

test('at the limit, only an outbox with nothing in doubt gives way', () => {
  const state = leadingState();
  for (let count = 0; count < SHARD_LIMITS.outboxes; count++) {
    state.outboxes.open(`o${count}`, 'one');
    if (count !== 7) store(state, 'one', 1, 'A', `o${count}`);
  }
  state.outboxes.open('shop', 'one');
  store(state, 'one', 1, 'B');
  expect(() => store(state, 'one', 1, 'C', 'o7')).toThrow('no longer takes');
  expect(() => state.outboxes.open('o7', 'two')).toThrow('limit of 1000 outboxes');
  expect(state.outboxes.open('o0', 'two')).toBe(idsOf('A'));
});
