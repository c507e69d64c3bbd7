import { OrderMqError } from '../protocol/errors.ts';
import { KIB, MIB } from '../protocol/limits.ts';
import type { MessageRef } from '../protocol/log.ts';
import { RecordField } from '../protocol/message-record.ts';
import { isMessageIntact } from './batch.ts';
import { type Disk, type DiskFile, withFile } from './disk.ts';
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

/** Reading over a gap this small is cheaper than another call. */
const GAP_BYTES_MAX = 64 * KIB;
const SPAN_BYTES_MAX = MIB;
const SCRATCH_BUFFERS_MAX = 4;

/** Reads messages, and checks each that comes from the disk. */
export class MessageReader {
  readonly #disk: Disk;
  readonly #segments: Segments;
  readonly #recent: RecentBytes;
  readonly #scratchBuffers: Buffer[] = [];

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
      const [address, port] = [storeHost.readUInt32BE(0), storeHost.readUInt32BE(4)];
      let at: number = RecordField.storeHost;
      for (const { sizeBytes } of refs) {
        bytes.writeUInt32BE(port, bytes.writeUInt32BE(address, at));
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

    try {
      await withFile(this.#disk, name.path, 'read', (file) => this.#copy(file, located, result.bytes));
    } catch (error) {
      if (this.#segments.isCurrent(segment)) throw error;
      return false;
    }
    for (const { position, sizeBytes, targetStart, fileOffset } of located) {
      if (isMessageIntact(result.bytes.subarray(targetStart, targetStart + sizeBytes), position)) continue;
      result.unreadable.set(position, damageIn(name, fileOffset, position));
    }
    return true;
  }

  async #copy(file: DiskFile, located: Located[], target: Buffer): Promise<void> {
    const scratch = this.#scratchBuffers.pop() ?? Buffer.allocUnsafeSlow(SPAN_BYTES_MAX);
    for (let first = 0; first < located.length;) {
      const { fileOffset: spanStart, sizeBytes, targetStart } = located[first]!;
      let spanEnd = spanStart + sizeBytes;
      let beyond = first + 1;
      for (let next = located[beyond]; next; next = located[++beyond]) {
        const nextEnd = next.fileOffset + next.sizeBytes;
        if (next.fileOffset - spanEnd > GAP_BYTES_MAX || nextEnd - spanStart > SPAN_BYTES_MAX) break;
        spanEnd = nextEnd;
      }

      const isAlone = beyond === first + 1;
      const span = isAlone
        ? target.subarray(targetStart, targetStart + sizeBytes)
        : scratch.subarray(0, spanEnd - spanStart);
      span.fill(0, await file.read(span, spanStart));
      for (const message of isAlone ? [] : located.slice(first, beyond)) {
        const at = message.fileOffset - spanStart;
        span.copy(target, message.targetStart, at, at + message.sizeBytes);
      }
      first = beyond;
    }
    if (this.#scratchBuffers.length < SCRATCH_BUFFERS_MAX) this.#scratchBuffers.push(scratch);
  }
}

interface MutableResult extends ReadResult {
  readonly unreadable: Map<number, OrderMqError>;
}

function deleted(position: number): OrderMqError {
  return new OrderMqError('MESSAGE_NOT_FOUND', `Retention has deleted the message at position ${position}`);
}
