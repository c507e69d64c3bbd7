import type { Failure } from '../../../core/groups/failure.ts';
import type { Gate } from '../../../core/topics/gates.ts';
import type { LaneId } from '../../../model/consuming.ts';
import type { SubscriptionDescription } from '../../../model/descriptions.ts';
import type { IndexEntry } from '../../../model/log.ts';
import type { Pages } from '../unfinished.ts';
import type { LaneStatus } from './lane-status.ts';

/**
 * What operators and jobs ask of a subscription, whether it orders by key or by queue. A lane's head is its
 * first unfinished message. Under `ordering: 'queue'`, a queue id stands for the whole queue, keys included.
 *
 * It keeps no state. A group can change its ordering during any wait, so take a new one for each piece of work.
 */
export interface GroupOrdering {
  /** The lane's unfinished messages, from its head on. */
  waitingIn(id: LaneId): Pages;
  statusOf(id: LaneId, head: IndexEntry): Promise<LaneStatus>;
  /** What an operator knows the lane by. */
  labelOf(id: LaneId, head: IndexEntry | undefined): LaneLabel;
  /** The parked first, then those of `stuckIds`, then the failing, and among equals the oldest. */
  list(limit: number, stuckIds: ReadonlySet<LaneId>): AsyncIterable<UnfinishedLane>;
  countLanes(): LaneCounts;
  /** How many messages are unfinished in each queue. */
  lags(): Promise<number[]>;
  /** The queues with unfinished messages from before this gate, which others must wait for. */
  queuesHolding(gate: Gate): number[];

  /** False if the lane was neither parked nor backing off. */
  retry(id: LaneId): Promise<boolean>;
  /** Whether the next message could start beside a handler of the head, were that skipped now. */
  mustAwaitHandler(status: LaneStatus): boolean;
  /** `needsRecall`: a stock consumer may have the message in its cache. */
  skip(head: IndexEntry, status: LaneStatus): { needsRecall: boolean };
  /** A head that has used up its attempts, and is bound for the dead letters. */
  nextCondemned(): Condemned | undefined;
}

export interface LaneLabel {
  readonly key: string | undefined;
  readonly queueId: number | undefined;
}

export interface UnfinishedLane {
  readonly id: LaneId;
  readonly head: IndexEntry;
  /** With the head. */
  readonly count: number;
}

export type LaneCounts = Omit<SubscriptionDescription['lanes'], 'stuck'>;

/** A condemned message, and how to tell after a wait that it still is. */
export interface Condemned {
  readonly failure: Failure;
  current(): Failure | undefined;
  head(): Promise<IndexEntry | undefined>;
  replace(failure: Failure | undefined): void;
}

/** The higher, the earlier in a list. */
export function urgencyOf(failure: Failure | undefined, isStuck = false): number {
  if (failure?.state === 'parked') return 3;
  if (isStuck) return 2;
  return failure && failure.state !== 'postponed' ? 1 : 0;
}
