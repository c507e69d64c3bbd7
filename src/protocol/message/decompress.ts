// Stock producers compress large bodies. Neither the LZ4 nor the zstd library limits what it allocates, so
// the frame's own headers are walked first: they bound the output without decoding any of it.
import { createRequire } from 'node:module';
import { inflateSync } from 'node:zlib';
import { KIB, LIMITS, MIB } from '../../model/limits.ts';
import { SystemFlag } from '../../model/message.ts';
import { ByteReader } from '../byte-reader.ts';

/** Above the limit on a body, which a RocketMQ cluster may have raised. */
const OUTPUT_BYTES_MAX = LIMITS.frameBytes;
const LZ4_MAGIC = 0x184d2204;
const ZSTD_MAGIC = 0xfd2fb528;
/** The library moves its whole window once for each block. A full block holds 128 KiB. */
const ZSTD_BLOCKS_MAX = 1024;

/** Loads a codec on first use, so that most programs never load one. */
const load = createRequire(import.meta.url);

/** Throws if the bytes are damaged, or stand for more than 16 MiB. */
export function decompress(bytes: Buffer, systemFlags: number): Buffer {
  const codec = (systemFlags & SystemFlag.codecMask) >> 8;
  if (codec === 0 || codec === 3) return decompressZlib(bytes);
  if (codec === 1) return decompressLz4(bytes);
  if (codec === 2) return decompressZstd(bytes);
  throw new Error(`codec ${codec} is unknown`);
}

function decompressZlib(bytes: Buffer): Buffer {
  try {
    return inflateSync(bytes, { maxOutputLength: OUTPUT_BYTES_MAX });
  } catch (error) {
    throw error instanceof RangeError ? tooLarge() : error;
  }
}

function decompressLz4(bytes: Buffer): Buffer {
  const frame = new ByteReader(bytes, 'LZ4 frame');
  if (bytes.readUInt32LE(frame.skip(4)) !== LZ4_MAGIC) throw new Error('it is not an LZ4 frame');
  const flags = frame.uint(1);
  const blockBytesMax = Math.min(4 * MIB, 256 * 4 ** ((frame.uint(1) >> 4) & 7));
  frame.skip((flags & 0x08 ? 8 : 0) + (flags & 0x01 ? 4 : 0) + 1);

  let outputBytesMax = 0;
  for (let head; (head = bytes.readUInt32LE(frame.skip(4))) !== 0;) {
    if (outputBytesMax > OUTPUT_BYTES_MAX) throw tooLarge();
    const storedBytes = head & 0x7fffffff;
    const isCompressed = head === storedBytes;
    // One byte of LZ4 stands for at most 255.
    outputBytesMax += isCompressed ? Math.min(blockBytesMax, 255 * storedBytes) : storedBytes;
    frame.skip(storedBytes + (flags & 0x10 ? 4 : 0));
  }
  expectEnd(frame, flags & 0x04 ? 4 : 0);

  const output = (load('lz4-napi') as typeof import('lz4-napi')).decompressFrameSync(bytes);
  if (output.length > OUTPUT_BYTES_MAX) throw tooLarge();
  return output;
}

function decompressZstd(bytes: Buffer): Buffer {
  const frame = new ByteReader(bytes, 'zstd frame');
  if (bytes.readUInt32LE(frame.skip(4)) !== ZSTD_MAGIC) throw new Error('it is not a zstd frame');
  const flags = frame.uint(1);
  const isOneSegment = (flags & 0x20) !== 0;
  const window = isOneSegment ? 0 : frame.uint(1);
  if (flags & 0x03) throw new Error('it needs a zstd dictionary');
  const sizeField = frame.bytes(flags >> 6 ? 1 << (flags >> 6) : Number(isOneSegment));
  const contentBytes = sizeField.reduceRight((sum, byte) => sum * 256 + byte, 0);
  const windowBytes = KIB * 2 ** (window >> 3) * (1 + (window & 7) / 8);
  if (Math.max(contentBytes, windowBytes) > OUTPUT_BYTES_MAX) throw tooLarge();

  for (let blocks = 1, isLast = false; !isLast; blocks++) {
    if (blocks > ZSTD_BLOCKS_MAX) throw new Error(`it has over ${ZSTD_BLOCKS_MAX} zstd blocks`);
    const head = bytes.readUIntLE(frame.skip(3), 3);
    const isOneByteRepeated = (head & 0x06) === 0x02;
    frame.skip(isOneByteRepeated ? 1 : head >> 3);
    isLast = (head & 0x01) !== 0;
  }
  expectEnd(frame, flags & 0x04 ? 4 : 0);

  const blocks: Uint8Array[] = [];
  let outputBytes = 0;
  new (load('fzstd') as typeof import('fzstd')).Decompress((block) => {
    outputBytes += block.length;
    if (outputBytes > OUTPUT_BYTES_MAX) throw tooLarge();
    blocks.push(block);
  }).push(bytes, true);
  return Buffer.concat(blocks);
}

function expectEnd(frame: ByteReader, checksumBytes: number): void {
  frame.skip(checksumBytes);
  if (frame.remainingBytes > 0) throw new Error('bytes follow the end of its frame');
}

function tooLarge(): Error {
  return new Error(`it needs more than ${OUTPUT_BYTES_MAX} bytes`);
}
