// Reads segments that may be damaged, for the offline tools. Unlike recovery it goes on past bad bytes.
import { readUint64 } from '../protocol/byte-reader.ts';
import { RecordField } from '../protocol/message/message-record.ts';
import {
  BATCH_HEADER_BYTES,
  BATCH_MAGIC,
  BatchFlag,
  claimedBatchBytes,
  isBatchIntact,
  isMessageAt,
  sealBatch,
  PADDING_MAGIC,
} from './batch.ts';
import type { SegmentName } from './segment-file.ts';
import { StoredRecords } from './stored-records.ts';

/** A batch, or the bad bytes between two. */
export interface Stretch {
  readonly fileOffset: number;
  readonly bytes: Buffer;
  readonly isSound: boolean;
}

export function* stretchesOf(file: Buffer, { start, generation }: SegmentName): Generator<Stretch> {
  const batchAt = (at: number): Buffer | undefined => {
    const sizeBytes =
      generation === 0 || at === 0 ? claimedBatchBytes(file.subarray(at), start + at) : undefined;
    const batch = sizeBytes === undefined ? undefined : file.subarray(at, at + sizeBytes);
    return batch && isBatchIntact(batch) ? batch : undefined;
  };
  for (let fileOffset = 0; fileOffset < file.length;) {
    const batch = batchAt(fileOffset);
    let end = fileOffset + (batch?.length ?? 0);
    if (!batch) {
      do end = file.indexOf(BATCH_MAGIC, end + 1);
      while (end >= 0 && !batchAt(end));
      if (end < 0) end = file.length;
    }
    yield { fileOffset, bytes: file.subarray(fileOffset, end), isSound: batch !== undefined };
    fileOffset = end;
  }
}

/**
 * Makes a batch of the same size from bad bytes: the messages whose own checksums hold stay where they are,
 * and the rest becomes padding.
 */
export function mend(
  { fileOffset, bytes }: Stretch,
  name: SegmentName,
  segmentEnd: number,
): Buffer | undefined {
  if (bytes.length < BATCH_HEADER_BYTES) return undefined;
  const position = name.start + fileOffset;
  const batch = Buffer.alloc(bytes.length);
  const records = new StoredRecords(bytes);
  let filled = BATCH_HEADER_BYTES;
  const padTo = (end: number): void => {
    if (end > filled) batch.writeUInt32BE(PADDING_MAGIC, batch.writeUInt32BE(end - filled, filled));
  };
  const canPad = (lengthBytes: number): boolean => lengthBytes === 0 || lengthBytes >= 8;

  for (let at = filled; at + RecordField.body <= bytes.length; at++) {
    if (!isMessageAt(bytes, at)) continue;
    const end = at + bytes.readUInt32BE(at);
    if (
      end < at + RecordField.body ||
      end > bytes.length ||
      !canPad(at - filled) ||
      !canPad(bytes.length - end)
    )
      continue;
    // What retention kept has moved in the file, but not in the log.
    const claimed = readUint64(bytes, at + RecordField.position);
    const isInPlace =
      name.generation === 0 ? claimed === position + at : claimed >= position + at && claimed < segmentEnd;
    if (!isInPlace || !records.intactRecord(at, { position: claimed, sizeBytes: end - at })) continue;
    padTo(at);
    bytes.copy(batch, at, at, end);
    filled = end;
    at = end - 1;
  }
  if (!canPad(bytes.length - filled)) return undefined;
  padTo(bytes.length);
  sealBatch(batch, {
    flags: BatchFlag.mended,
    position,
    synced: name.generation === 0 ? position : segmentEnd,
  });
  return batch;
}
