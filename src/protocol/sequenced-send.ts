// Our producer's send: a batch for one topic, numbered per producer and shard.
//
// A producer opens a session on a connection (`openProducer` in calls.ts), and then pipelines batches.
// A batch is stored whole, and only if its number follows the last one stored, so nothing behind a
// refused or lost batch can land. After any refusal, timeout or broken connection the producer opens
// a new session with a higher epoch. That fences off whatever is still on its way, and the answer
// says exactly which batches were stored. The rest may then be sent again, regrouped or dropped.
//
// Request body, per message: queue id u16 | routed by key u8 | born at u64 | body (u32 length)
//                            | properties (u16 length)
// Response body, per message: queue id u16 | offset u64 | position u64
import { ByteReader, writeUint64 } from './byte-reader.ts';
import { OrderMqError } from './errors.ts';
import { LIMITS } from './limits.ts';

/** The request's fields. Numbers travel as decimal text. */
export interface SequencedSendFields {
  readonly topic: string;
  readonly producerId: string;
  readonly epoch: number;
  /** From 1. */
  readonly sequence: number;
  /** The producer has the receipts up to this batch, so the shard may forget them. */
  readonly confirmed: number;
  /** How many queues the producer believed the topic to have on this shard. If wrong: `STALE_ROUTE`. */
  readonly queueCount: number;
}

export interface SequencedEntry {
  readonly queueId: number;
  readonly routedByKey: boolean;
  readonly bornAtMs: number;
  readonly body: Buffer;
  /** Encoded: see `properties.ts`. */
  readonly properties: Buffer;
}

export interface Receipt {
  readonly queueId: number;
  readonly offset: number;
  readonly position: number;
}

export const RECEIPT_BYTES = 18;

export function sequencedEntryBytes({
  body,
  properties,
}: Pick<SequencedEntry, 'body' | 'properties'>): number {
  return 17 + body.length + properties.length;
}

export function encodeSequencedEntries(entries: readonly SequencedEntry[]): Buffer {
  const bytes = Buffer.allocUnsafe(entries.reduce((sum, entry) => sum + sequencedEntryBytes(entry), 0));
  let at = 0;
  for (const { queueId, routedByKey, bornAtMs, body, properties } of entries) {
    at = bytes.writeUInt16BE(queueId, at);
    at = bytes.writeUInt8(routedByKey ? 1 : 0, at);
    at = writeUint64(bytes, bornAtMs, at);
    at = bytes.writeUInt32BE(body.length, at);
    bytes.set(body, at);
    at = bytes.writeUInt16BE(properties.length, at + body.length);
    bytes.set(properties, at);
    at += properties.length;
  }
  return bytes;
}

export function decodeSequencedEntries(bytes: Buffer): SequencedEntry[] {
  const reader = new ByteReader(bytes, 'batch');
  const entries: SequencedEntry[] = [];
  while (reader.remainingBytes > 0) {
    if (entries.length === LIMITS.batchMessages) {
      throw new OrderMqError('LIMIT_EXCEEDED', `A batch may have at most ${LIMITS.batchMessages} messages`);
    }
    entries.push({
      queueId: reader.uint(2),
      routedByKey: reader.uint(1) === 1,
      bornAtMs: reader.uint64(),
      body: reader.bytes(reader.uint(4)),
      properties: reader.bytes(reader.uint(2)),
    });
  }
  return entries;
}

export function encodeReceipts(receipts: readonly Receipt[]): Buffer {
  const bytes = Buffer.allocUnsafe(receipts.length * RECEIPT_BYTES);
  let at = 0;
  for (const { queueId, offset, position } of receipts) {
    at = bytes.writeUInt16BE(queueId, at);
    at = writeUint64(bytes, offset, at);
    at = writeUint64(bytes, position, at);
  }
  return bytes;
}

export function decodeReceipts(bytes: Buffer): Receipt[] {
  const reader = new ByteReader(bytes, 'receipt');
  const receipts: Receipt[] = [];
  while (reader.remainingBytes > 0) {
    receipts.push({ queueId: reader.uint(2), offset: reader.uint64(), position: reader.uint64() });
  }
  return receipts;
}
