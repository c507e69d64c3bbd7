// Consuming by key. A member joins (`joinGroup` in calls.ts), fetches runs of messages, and reports on
// them (`settleLanes`). A lane stays with the member until it lets go or its lease runs out. Every
// fetch and every settle renews the lease, counted from when the broker receives it.
//
// The fetch's body is a `LaneFetch` in JSON. The response's body is empty if the wait ran out, else:
// summary (u32 length, JSON) | the messages of all runs, run after run (see message-record.ts)
import { ByteReader } from './byte-reader.ts';
import type { LaneId, LaneScope, MemberRef } from './consuming.ts';
import { OrderMqError } from './errors.ts';
import { RecordList } from './record-list.ts';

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

/** Consecutive messages of one lane. `attempt` is the first message's; the others are on their first. */
export type Run = readonly [lane: LaneId, messageCount: number, attempt: number];

export interface DeliverySummary {
  /** Names this grant. It grows with every delivery to the group. */
  readonly epoch: number;
  readonly scope: LaneScope;
  readonly runs: readonly Run[];
}

export interface Delivery extends DeliverySummary {
  readonly records: RecordList;
}

/**
 * Progress on one run. It is cumulative, so sending it twice is harmless, and with a stale epoch it
 * changes nothing. Without `keep` the member gives the lane back, and must start no more of the run.
 */
export interface LaneAck {
  readonly lane: LaneId;
  readonly epoch: number;
  /** The position of the run's first unfinished message, or one more than that of its last message. */
  readonly next: number;
  /** How many of the run's messages are unfinished. */
  readonly remaining: number;
  readonly keep?: boolean | undefined;
  /** The message at `next` failed, for this reason. With `keep` its handler still runs, and it is only shown. */
  readonly error?: string | undefined;
}

export function encodeDeliveryHead(summary: DeliverySummary): Buffer {
  const head = Buffer.from(`    ${JSON.stringify(summary)}`);
  head.writeUInt32BE(head.length - 4);
  return head;
}

export function decodeDelivery(body: Buffer): Delivery {
  const reader = new ByteReader(body, 'delivery');
  const json = reader.text(reader.uint(4));
  const records = new RecordList(reader.bytes(reader.remainingBytes));
  try {
    const summary = JSON.parse(json) as DeliverySummary;
    const isNatural = (value: number): boolean => Number.isSafeInteger(value) && value >= 0;
    const isRun = ([lane, messageCount, attempt]: Run): boolean =>
      (typeof lane === 'string' || isNatural(lane)) && isNatural(messageCount) && isNatural(attempt);
    if (!isNatural(summary.epoch) || typeof summary.scope.id !== 'string' || !summary.runs.every(isRun))
      throw new Error('a value is of the wrong kind');
    const announced = summary.runs.reduce((sum, [, messageCount]) => sum + messageCount, 0);
    if (announced !== records.length) throw new Error(`${records.length} of ${announced} messages came`);
    return { epoch: summary.epoch, scope: summary.scope, runs: summary.runs, records };
  } catch (cause) {
    throw new OrderMqError('PROTOCOL_ERROR', 'Malformed delivery: bad summary', { cause });
  }
}
