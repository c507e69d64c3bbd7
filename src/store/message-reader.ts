import { viewOf } from '../protocol/byte-reader.ts';
import { OrderMqError } from '../protocol/errors.ts';
import type { MessageRef } from '../protocol/log.ts';
import { RecordField } from '../protocol/message-record.ts';
import { isMessageIntact } from './batch.ts';
import { BLOCK_BYTES, BlockCache } from './block-cache.ts';
import { type Disk, type DiskFile, readRange } from './disk.ts';
import type { RecentBytes } from './recent-bytes.ts';
import { damageIn } from './segment-file.ts';
import type { Segment, Segments } from './segments.ts';

export interface ReadResult {
  /** The records, in the order asked for. Where one is unreadable its bytes must not be used. */
  readonly bytes: Buffer;
  /** By position: `DATA_DAMAGED`, or `MESSAGE_NOT_FOUND` if retention took it. */
  readonly unreadable: ReadonlyMap<number, OrderMqError>;
}

interface Wanted extends MessageRef {
  readonly targetStart: number;
}

interface Located extends Wanted {
  readonly fileOffset: number;
}

/** For fewer messages than this in one block, reading each by itself is cheaper. */
const BLOCK_MESSAGES_MIN = 4;
/** A block is read with the start of the next, so that its last message is usually whole. */
const BLOCK_OVERLAP_BYTES = 16_384;

/** Reads messages, and checks each that comes from the disk. */
export class MessageReader {
  readonly #disk: Disk;
  readonly #segments: Segments;
  readonly #recent: RecentBytes;
  readonly #blocks = new BlockCache();

  constructor(disk: Disk, segments: Segments, recent: RecentBytes) {
    this.#disk = disk;
    this.#segments = segments;
    this.#recent = recent;
  }

  /** With a `storeHost` the records are ready for a client. Without, they are as stored. */
  async read(refs: readonly MessageRef[], storeHost?: Buffer): Promise<ReadResult> {
    const bytes = Buffer.allocUnsafe(refs.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0));
    const result = { bytes, unreadable: new Map<number, OrderMqError>() };
    let onDisk: Wanted[] = [];
    let targetStart = 0;
    for (const ref of refs) {
      const { position, sizeBytes } = ref;
      if (!this.#recent.copy(ref, bytes, targetStart)) onDisk.push({ position, sizeBytes, targetStart });
      targetStart += sizeBytes;
    }

    onDisk.sort((a, b) => a.position - b.position);
    while (onDisk.length > 0) {
      const segment = this.#segments.from(onDisk[0]!.position);
      const beyond = onDisk.findIndex(({ position }, at) => at > 0 && position >= segment.end);
      const inSegment = beyond < 0 ? onDisk : onDisk.slice(0, beyond);
      if (await this.#readSegment(segment, inSegment, result)) onDisk = onDisk.slice(inSegment.length);
    }

    if (storeHost) {
      const [view, address, port] = [viewOf(bytes), storeHost.readUInt32BE(0), storeHost.readUInt32BE(4)];
      let at: number = RecordField.storeHost;
      for (const { sizeBytes } of refs) {
        view.setUint32(at, address);
        view.setUint32(at + 4, port);
        at += sizeBytes;
      }
    }
    return result;
  }

  /** False if retention replaced the segment meanwhile. */
  async #readSegment(segment: Segment, wanted: Wanted[], result: MutableResult): Promise<boolean> {
    const { name } = segment;
    const index = name.generation > 0 ? await this.#segments.indexOf(segment) : undefined;
    if (name.generation > 0 && !index) return false;
    const located: Located[] = [];
    for (const { position, sizeBytes, targetStart } of wanted) {
      const row = index?.rowAt(position);
      const fileOffset = index ? (row === undefined ? -1 : index.fileOffset(row)) : position - name.start;
      if (fileOffset >= 0) located.push({ position, sizeBytes, targetStart, fileOffset });
      else result.unreadable.set(position, deleted(position));
    }

    let file: Promise<DiskFile> | undefined;
    const readFile: ReadFile = async (fileOffset, lengthBytes) =>
      readRange(await (file ??= this.#disk.open(name.path, 'read')), fileOffset, lengthBytes);
    try {
      for (const messages of byBlock(located)) await this.#readBlock(segment, messages, readFile, result);
      return true;
    } catch (error) {
      if (this.#segments.isCurrent(segment)) throw error;
      return false;
    } finally {
      await file?.then(
        (opened) => opened.close(),
        () => {},
      );
    }
  }

  /** Reads messages that start in one block. */
  async #readBlock(
    { name, fileBytes }: Segment,
    messages: Located[],
    readFile: ReadFile,
    result: MutableResult,
  ): Promise<void> {
    const block = blockOf(messages[0]!);
    const blockStart = block * BLOCK_BYTES;
    const lengthBytes = Math.min(BLOCK_BYTES + BLOCK_OVERLAP_BYTES, fileBytes - blockStart);
    const readBlock = (): Promise<Buffer> => readFile(blockStart, lengthBytes);
    let bytes: Buffer | undefined;
    if (messages.length >= BLOCK_MESSAGES_MIN || this.#blocks.has(name.path, block)) {
      // The last block may still grow.
      bytes = await (lengthBytes > BLOCK_BYTES ? this.#blocks.get(name.path, block, readBlock) : readBlock());
    }

    for (const { position, sizeBytes, targetStart, fileOffset } of messages) {
      const at = fileOffset - blockStart;
      const isInBlock = bytes && at + sizeBytes <= bytes.length;
      const record = isInBlock ? bytes!.subarray(at, at + sizeBytes) : await readFile(fileOffset, sizeBytes);
      if (record.length === sizeBytes && isMessageIntact(record, position)) {
        result.bytes.set(record, targetStart);
      } else {
        const damage = damageIn(name, fileOffset, position);
        result.unreadable.set(position, damage);
        this.#blocks.forget(name.path, block);
        this.#segments.onDamage(damage);
      }
    }
  }
}

type ReadFile = (fileOffset: number, lengthBytes: number) => Promise<Buffer>;

const blockOf = ({ fileOffset }: Located): number => Math.floor(fileOffset / BLOCK_BYTES);

function* byBlock(messages: Located[]): Generator<Located[]> {
  for (let first = 0, end = 1; first < messages.length; end++) {
    if (end < messages.length && blockOf(messages[end]!) === blockOf(messages[first]!)) continue;
    yield messages.slice(first, end);
    first = end;
  }
}

interface MutableResult extends ReadResult {
  readonly unreadable: Map<number, OrderMqError>;
}

function deleted(position: number): OrderMqError {
  return new OrderMqError('MESSAGE_NOT_FOUND', `Retention has deleted the message at position ${position}`);
}
