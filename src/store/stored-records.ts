// A message is stored as a pull returns it, except for two fields that a read fills in.
//
// The store host depends on who serves the read. On disk its eight bytes hold the topic's id and a CRC-32 of
// the whole record, which lets a read check one message without the rest of its batch.
//
// The body CRC is zero on disk: the record's own checksum covers the body, and only stock clients ask for it.
import { crc32 } from '@node-rs/crc32';
import type { MessageRef } from '../model/log.ts';
import { getUint64, viewOf } from '../protocol/byte-reader.ts';
import { RecordField } from '../protocol/message/message-record.ts';

export const TOPIC_ID_AT = RecordField.storeHost;
const CHECKSUM_AT = RecordField.storeHost + 4;

/** Bytes that hold message records. A record goes by where it starts. */
export class StoredRecords {
  readonly bytes: Buffer;
  readonly view: DataView;
  // Asking the buffer for these each time would cost as much as the checksum.
  readonly #memory: ArrayBufferLike;
  readonly #memoryOffset: number;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.view = viewOf(bytes);
    this.#memory = bytes.buffer;
    this.#memoryOffset = bytes.byteOffset;
  }

  /** Like `subarray`, at a third of its cost. */
  range(start: number, lengthBytes: number): Uint8Array {
    return new Uint8Array(this.#memory, this.#memoryOffset + start, lengthBytes);
  }

  /** Takes a record whose store host is zeros. */
  stamp(start: number, topicId: number): void {
    this.view.setUint32(start + TOPIC_ID_AT, topicId);
    this.view.setUint32(start + CHECKSUM_AT, crc32(this.range(start, this.view.getUint32(start))));
  }

  /** The message that `ref` names, if it is at `start` and undamaged. */
  intactRecord(start: number, { position, sizeBytes }: MessageRef): Uint8Array | undefined {
    const { view } = this;
    if (start + sizeBytes > this.bytes.length) return undefined;
    const record = this.range(start, sizeBytes);
    const checksum = view.getUint32(start + CHECKSUM_AT);
    view.setUint32(start + CHECKSUM_AT, 0);
    const isMatch = crc32(record) === checksum;
    view.setUint32(start + CHECKSUM_AT, checksum);
    return isMatch && getUint64(view, start + RecordField.position) === position ? record : undefined;
  }
}

/** Gives sound records, laid end to end, the body CRCs that a stock client expects. */
export function withBodyCrcs(bytes: Buffer): Buffer {
  const records = new StoredRecords(bytes);
  const { view } = records;
  for (let start = 0; start < bytes.length; start += view.getUint32(start)) {
    const body = records.range(start + RecordField.body, view.getUint32(start + RecordField.bodyLength));
    view.setUint32(start + RecordField.bodyCrc, crc32(body) & 0x7fffffff);
  }
  return bytes;
}
