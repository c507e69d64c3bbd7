// The answer to a sequenced send, per message: queue id u16 | offset u64 | position u64
import type { Receipt } from '../../model/sequenced-send.ts';
import { ByteReader, setUint64, viewOf } from '../byte-reader.ts';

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
