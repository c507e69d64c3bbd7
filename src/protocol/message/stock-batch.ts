// The body of RocketMQ's batch send. Each entry is:
// size u32 | 0 u32 | 0 u32 | user flag i32 | body (u32 length) | properties (u16 length)
import type { MessageContent } from '../../model/message.ts';
import { ByteReader } from '../byte-reader.ts';

export type StockBatchEntry = Pick<MessageContent, 'body' | 'properties' | 'userFlag'>;

function stockEntryBytes({ body, properties }: Omit<StockBatchEntry, 'userFlag'>): number {
  return 22 + body.length + properties.length;
}

export function encodeStockBatch(entries: readonly StockBatchEntry[]): Buffer {
  const bytes = Buffer.alloc(entries.reduce((sum, entry) => sum + stockEntryBytes(entry), 0));
  let at = 0;
  for (const entry of entries) {
    bytes.writeUInt32BE(stockEntryBytes(entry), at);
    at = bytes.writeInt32BE(entry.userFlag, at + 12);
    at = bytes.writeUInt32BE(entry.body.length, at);
    at += entry.body.copy(bytes, at);
    at = bytes.writeUInt16BE(entry.properties.length, at);
    at += entry.properties.copy(bytes, at);
  }
  return bytes;
}

export function decodeStockBatch(bytes: Buffer): StockBatchEntry[] {
  const reader = new ByteReader(bytes, 'batch');
  const entries: StockBatchEntry[] = [];
  while (reader.remainingBytes > 0) {
    reader.skip(12);
    const userFlag = reader.uint(4) | 0;
    const body = reader.bytes(reader.uint(4));
    entries.push({ userFlag, body, properties: reader.bytes(reader.uint(2)) });
  }
  return entries;
}
