// Our producer's send: a batch for one topic, numbered per producer and shard.
//
// A producer opens a session on a connection (`openProducer` in calls.ts), and then pipelines batches.
// A batch is stored whole, and only if its number follows the last one stored, so nothing behind a
// refused or lost batch can land. After any refusal, timeout or broken connection the producer opens
// a new session with a higher epoch. That fences off whatever is still on its way, and the answer
// says exactly which batches were stored. The rest may then be sent again, regrouped or dropped.
//
// A shard forgets a producer that has long been silent, or the longest silent one when it has too many. If
// that one returns, it is told a number that none of its batches has, and their outcome stays unknown.
//
// Request body: the messages as drafts (see draft.ts)
// Response body, per message: queue id u16 | offset u64 | position u64
import { ByteReader, setUint64, viewOf } from './byte-reader.ts';

/** Of a producer's first session with a shard. */
export const FIRST_EPOCH = 2;

/** The request's fields. Numbers travel as decimal text. */
export interface SequencedSendFields {
  readonly topic: string;
  readonly producerId: string;
  readonly epoch: number;
  /** Follows the last one stored, or the one that the session was opened with. */
  readonly sequence: number;
  /** The producer has the receipts up to this batch, so the shard may forget them. */
  readonly confirmed: number;
  /** How many queues the producer believed the topic to have on this shard. If wrong: `STALE_ROUTE`. */
  readonly queueCount: number;
}

export interface Receipt {
  readonly queueId: number;
  readonly offset: number;
  readonly position: number;
}

export const RECEIPT_BYTES = 18;

export function encodeReceipts(receipts: readonly Receipt[]): Buffer {
  const bytes = Buffer.allocUnsafe(receipts.length * RECEIPT_BYTES);
  const view = viewOf(bytes);
  receipts.forEach(({ queueId, offset, position }, index) => {
    view.setUint16(index * RECEIPT_BYTES, queueId);
    setUint64(view, index * RECEIPT_BYTES + 2, offset);
    setUint64(view, index * RECEIPT_BYTES + 10, position);
  });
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
