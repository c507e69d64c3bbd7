import { KIB, LIMITS, MIB } from '../../model/limits.ts';

/** Those of a shard are counted apart from every other shard's, so that one shard's outage stays its own. */
export const FORWARDING_LIMITS = {
  /** For a shard to have a leader. It outlasts an election in NATS. */
  waitMs: 10_000,
  /** To connect, and for both nodes to prove themselves. */
  openMs: 3000,
  /** For an answer from a leader that is still heard. A standby replaces one that is stuck sooner. */
  answerMs: 30_000,
  longPollAnswerMs: LIMITS.waitMs + 30_000,
  /** For the last answers from a tunnel that is being closed. */
  lingerMs: 1000,
  idleMs: 300_000,
  shardTunnels: 4096,
  /** Of calls that wait or are in a tunnel, each at `callBytes` and its size. */
  shardBytes: 256 * MIB,
  callerBytes: 32 * MIB,
  callBytes: 2 * KIB,
};

export type ForwardingLimits = Readonly<typeof FORWARDING_LIMITS>;
