// The answer to a sequenced send, per message: queue id u16 | offset u64 | position u64
// A repeat has the top bit of its queue id set, and the first message's id behind it.
import type { SequencedReceipt } from '../../model/sequenced-send.ts';
import { ByteReader, setUint64, viewOf } from '../byte-reader.ts';

export const RECEIPT_BYTES = 18;
const ID_BYTES = 16;
const IS_REPEAT = 0x8000;

export function encodeReceipts(receipts: readonly SequencedReceipt[]): Buffer {
  const repeatCount = receipts.reduce((count, { firstId }) => (firstId ? count + 1 : count), 0);
  const bytes = Buffer.allocUnsafe(receipts.length * RECEIPT_BYTES + repeatCount * ID_BYTES);
  const view = viewOf(bytes);
  let at = 0;
  for (const { queueId, offset, position, firstId } of receipts) {
    view.setUint16(at, firstId ? queueId | IS_REPEAT : queueId);
    setUint64(view, at + 2, offset);
    setUint64(view, at + 10, position);
    at += RECEIPT_BYTES;
    if (firstId) at += firstId.copy(bytes, at);
  }
  return bytes;
}

export function decodeReceipts(bytes: Buffer): SequencedReceipt[] {
  const reader = new ByteReader(bytes, 'receipt');
  const receipts: SequencedReceipt[] = [];
  while (reader.remainingBytes > 0) {
    const head = reader.uint(2);
    const receipt = { queueId: head & ~IS_REPEAT, offset: reader.uint64(), position: reader.uint64() };
    receipts.push(head & IS_REPEAT ? { ...receipt, firstId: reader.bytes(ID_BYTES) } : receipt);
  }
  return receipts;
}
