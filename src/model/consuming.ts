// The vocabulary that consumers and the broker share.
import type { IndexEntry } from './log.ts';
import type { FilterText } from './message-filter.ts';

export type Ordering = 'key' | 'queue';

/** Where a group starts, or is reset to. A number is a time in ms since 1970. */
export type StartPoint = 'first' | 'last' | number;

/**
 * A key, or the id of the queue whose keyless messages are meant, or below zero a lone lane: that of one unordered
 * message. A global topic has only lane 0.
 */
export type LaneId = string | number;

/** What lane ids are relative to: one life of one topic in one log. */
export interface LaneScope {
  readonly id: string;
  readonly global: boolean;
}

export type LaneMember = Pick<IndexEntry, 'key' | 'queueId' | 'position' | 'isUnordered'>;

export function laneOf({ key, queueId, position, isUnordered }: LaneMember, global: boolean): LaneId {
  if (global) return queueId;
  return key ?? (isUnordered ? loneLaneAt(position) : queueId);
}

export const loneLaneAt = (position: number): number => -1 - position;

/** Of a lone lane's message. Nothing for any other lane. */
export function lonePositionOf(id: LaneId): number | undefined {
  return typeof id === 'number' && id < 0 ? -1 - id : undefined;
}

export interface MemberRef {
  readonly group: string;
  readonly topic: string;
  /** Unique to one join. After `LEASE_LOST` a consumer joins again under a new id. */
  readonly member: string;
  /** The furthest position of the log that the member has heard of. It shows whether the log was rolled back. */
  readonly seenPosition?: number | undefined;
}

export interface RetryPolicy {
  /** Absent: no limit. */
  readonly maxAttempts?: number | undefined;
  readonly delayMs: number;
  readonly maxDelayMs: number;
  readonly onExhausted: 'park' | 'dead-letter';
}

/** In place, and without limit. */
export const DEFAULT_RETRY: RetryPolicy = { delayMs: 100, maxDelayMs: 30_000, onExhausted: 'park' };

export function retryDelayMs({ delayMs, maxDelayMs }: RetryPolicy, failures: number): number {
  return Math.min(maxDelayMs, delayMs * 2 ** Math.min(failures - 1, 52));
}

export function isExhausted({ maxAttempts = Infinity }: RetryPolicy, failures: number): boolean {
  return failures >= maxAttempts;
}

/** Why a holder has not finished a message, and what is to become of it. */
export interface Setback {
  /** The attempt failed, for this reason. */
  readonly error?: string | undefined;
  /** With `error`: no other attempt can help, so this was the last. */
  readonly isPermanent?: boolean | undefined;
  /** It comes again after this long, whatever the retry policy says. Alone, it counts no attempt. */
  readonly retryAfterMs?: number | undefined;
}

/** A queue lock as its holder sees it, under `ordering: 'queue'`. */
export interface QueueGrant {
  readonly queueId: number;
  /**
   * Changes when the lock changes hands, and when the broker moves the offset (a reset, a skip, a dead
   * letter). The holder then lets its running handler end, drops what it has pulled, and starts again
   * from `offset`. A commit or failure with an old epoch changes nothing.
   */
  readonly epoch: number;
  /** Changes with each reset. While it stays, a new epoch need not repeat what the holder has finished. */
  readonly generation?: number | undefined;
  /** The committed offset. */
  readonly offset: number;
  /** Failures so far of the first message at or after `offset`. */
  readonly failures: number;
  /** Start nothing for this long. */
  readonly retryInMs: number;
  /** Start nothing until a later grant says otherwise. */
  readonly parked: boolean;
  /**
   * A holder vanished here. Below this offset, commit a message's offset and wait for the answer before
   * handling it, so that another crash is counted against the message that caused it.
   */
  readonly carefulUntil: number;
  /** The group was reset. Release the lock once no handler has the queue, and then take it again. */
  readonly isRecalled?: true | undefined;
}

/** What a consumer says of itself when it joins. */
export interface Joining extends MemberRef, Partial<FilterText> {
  readonly ordering: Ordering;
  readonly startedAtMs?: number | 'now' | undefined;
  readonly leaseMs: number;
  /** Without one it has the group's. */
  readonly retry?: RetryPolicy | undefined;
  readonly receiver?: Receiver | undefined;
}

/** What is known of a member that is lent single messages. See `receiving.ts`. */
export interface Receiver {
  /** The access key that its receipts are good for. Empty without accounts. */
  readonly account: string;
  /** Its language and protocol. */
  readonly client: string;
}

/** A holder's progress in one queue. `release` frees the lock even if the epoch is old. */
export interface QueueCommit {
  readonly queueId: number;
  readonly epoch: number;
  readonly offset: number;
  readonly release?: boolean | undefined;
}

/** By default, a consumer that has not got past a message for this long is stuck. */
export const STUCK_AFTER_MS = 60_000;
