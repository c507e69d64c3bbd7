// Consuming by key. A member joins (`joinGroup`), fetches runs of messages, and reports on
// them (`settleLanes`). A lane stays with the member until it lets go or its lease runs out. Every
// fetch and every settle renews the lease, counted from when the broker receives it.
import type { LaneId, LaneScope, MemberRef, Setback } from './consuming.ts';

export interface LaneFetch extends MemberRef {
  /** Grows with each fetch. A member has one at a time: a new one ends the one before, unanswered. */
  readonly fetchId: number;
  /**
   * The epoch of the last delivery that arrived, or 0. Later ones are taken as lost, and their lanes are
   * offered again, so the member must ignore a late answer to an earlier fetch.
   */
  readonly receivedEpoch: number;
  readonly maxMessages: number;
  readonly maxBytes: number;
  /** The most messages of any one lane. */
  readonly maxRun: number;
  readonly waitMs: number;
}

/** Consecutive messages of one lane. The last two fields are the first message's; the others are untried. */
export type Run = readonly [lane: LaneId, messageCount: number, attempt: number, past?: RunPast];

/** Why a run was cut to one message, where `attempt` does not tell. `suspect`: a holder vanished with it. */
export type RunPast = 'postponed' | 'suspect';

export interface DeliverySummary {
  /** Names this grant. It grows with every delivery to the group. */
  readonly epoch: number;
  readonly scope: LaneScope;
  readonly runs: readonly Run[];
}

/**
 * Progress on one run. It is cumulative, so sending it twice is harmless, and with a stale epoch it
 * changes nothing. Without `keep` the member gives the lane back, and must start no more of the run.
 * A setback is that of the message at `next`. With `keep` its handler still runs, and the error is only shown.
 */
export interface LaneAck extends Setback {
  readonly lane: LaneId;
  readonly epoch: number;
  /** The position of the run's first unfinished message, or one more than that of its last message. */
  readonly next: number;
  /** How many of the run's messages are unfinished. */
  readonly remaining: number;
  readonly keep?: boolean | undefined;
}
