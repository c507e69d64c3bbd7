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
import { ByteReader, setUint64, viewOf, writeUint64 } from './byte-reader.ts';
import { OrderMqError } from './errors.ts';
import { LIMITS } from './limits.ts';
import type { Slab } from './slab.ts';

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

const Entry = { queueId: 0, routedByKey: 2, bornAtMs: 3, bodyLength: 11, body: 15 } as const;

/** A message in the form that a batch has it, so that it is copied once, and sent from where it lies. */
export class EncodedEntry {
  readonly #bytes: Buffer;
  readonly #start: number;
  readonly #bodyEnd: number;
  readonly #end: number;

  constructor(
    slab: Slab,
    body: string | Uint8Array,
    properties: string,
    routedByKey: boolean,
    bornAtMs: number,
  ) {
    const bodyBytes = typeof body === 'string' ? Buffer.byteLength(body) : body.length;
    const propertiesBytes = Buffer.byteLength(properties);
    const start = (this.#start = slab.take(Entry.body + bodyBytes + 2 + propertiesBytes));
    const bytes = (this.#bytes = slab.bytes);
    this.#bodyEnd = start + Entry.body + bodyBytes;
    this.#end = this.#bodyEnd + 2 + propertiesBytes;
    bytes[start + Entry.routedByKey] = Number(routedByKey);
    writeUint64(bytes, bornAtMs, start + Entry.bornAtMs);
    bytes.writeUInt32BE(bodyBytes, start + Entry.bodyLength);
    if (typeof body === 'string') bytes.write(body, start + Entry.body);
    else bytes.set(body, start + Entry.body);
    bytes.write(properties, bytes.writeUInt16BE(propertiesBytes, this.#bodyEnd));
  }

  get sizeBytes(): number {
    return this.#end - this.#start;
  }

  get body(): Buffer {
    return this.#bytes.subarray(this.#start + Entry.body, this.#bodyEnd);
  }

  get properties(): Buffer {
    return this.#bytes.subarray(this.#bodyEnd + 2, this.#end);
  }

  /** A batch's body, in as few pieces as the entries lie in. */
  static join(messages: readonly { entry: EncodedEntry; queueId: number }[]): Buffer[] {
    const pieces: Buffer[] = [];
    let pieceStart: number | undefined;
    for (const [index, { entry, queueId }] of messages.entries()) {
      entry.#bytes.writeUInt16BE(queueId, entry.#start + Entry.queueId);
      pieceStart ??= entry.#start;
      const next = messages[index + 1]?.entry;
      if (next && next.#bytes === entry.#bytes && next.#start === entry.#end) continue;
      pieces.push(entry.#bytes.subarray(pieceStart, entry.#end));
      pieceStart = undefined;
    }
    return pieces;
  }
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
