import { ShardState } from '../../src/core/shard-state.ts';

export const LINK = { id: 1, address: 'client', isOpen: true, lastHeardMs: 0 };
export const RETRY = { delayMs: 0, maxDelayMs: 0, onExhausted: 'park' } as const;

/** A state that has replayed `records`, and leads. */
export function leadingState(records: Iterable<object> = []) {
  const clock = { wallMs: () => 0, steadyMs: () => 0 };
  const state = new ShardState({ clock, maxLanes: 100_000, resizeSettleMs: 1 });
  for (const record of records) state.replayState(record);
  const log = { nextPosition: 0, appendMessage: () => 0, appendState() {}, defer() {} };
  state.lead(log, { subscriptionChanged() {}, rebalanceNeeded() {} });
  return state;
}
