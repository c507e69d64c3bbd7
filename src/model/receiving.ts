// Consuming one message at a time. A receiver is a member that knows nothing of lanes, runs or epochs: it is lent
// single messages, and gives the outcome of each by its receipt.
import type { LaneId } from './consuming.ts';
import { MIB } from './limits.ts';

export const RECEIVER_LIMITS = {
  /** Heartbeats are 10 s apart. */
  leaseMs: 30_000,
  /** One that holds nothing of a topic, and has not asked for this long, has unsubscribed without saying so. */
  idleMs: 300_000,
  /** How long a message without an invisible time may go without an outcome, from a member that lives. */
  unansweredMs: 3_600_000,
  /** The same, if the reply that carried it was probably lost. */
  doubtedMs: 30_000,
  invisibleMsMax: 43_200_000,
  /** What one member holds of one topic at one shard. A single message may take it past the bytes. */
  heldMessages: 512,
  heldBytes: 64 * MIB,
  waitingReceivesOfMember: 256,
  waitingReceivesOfGroup: 10_000,
  attemptIdChars: 128,
} as const;

/** Names one loan of one message. */
export interface Receipt {
  readonly lane: LaneId;
  readonly position: number;
  /** 48 random bits, shared by the messages of one reply. Epochs would do, but a rolled-back log repeats them. */
  readonly secret: number;
}

export interface LentMessage extends Receipt {
  /** From 1. */
  readonly attempt: number;
}

export type Outcome =
  | { readonly type: 'done' }
  | { readonly type: 'failed'; readonly error: string }
  /** It comes again after this long, and no attempt is counted. */
  | { readonly type: 'postponed'; readonly delayMs: number }
  /** It stays with its holder for this long from now. */
  | { readonly type: 'extended'; readonly invisibleMs: number }
  /** The front end left it out of the reply. With an `error` that is a failed attempt. */
  | { readonly type: 'withheld'; readonly error?: string | undefined }
  /** The reply was never sent. */
  | { readonly type: 'unsent' };

/** `finished`: the loan is over, and so is the message. `stale`: the loan is over, or was never the asker's. */
export type Verdict = 'accepted' | 'finished' | 'stale';
