import { join } from 'node:path';
import { isBeingRestored } from '../../jetstream/restore.ts';
import { OrderMqError } from '../../model/errors.ts';
import type { PositionRange } from '../../model/log.ts';
import { readFormat } from '../../store/data-folder.ts';
import { type Disk, hasErrno, readFile } from '../../store/disk.ts';
import { readIndex } from '../../store/index-file.ts';
import { mend, type Stretch, stretchesOf } from '../../store/inspection.ts';
import { currentSegments, isVouchedFor, withoutTrailingZeros } from '../../store/recovery.ts';
import { SegmentContents, type SegmentName, segmentName } from '../../store/segment-file.ts';
import { TolerantReplay } from './tolerant-replay.ts';

/** What was found in a data folder. */
export interface DataReport {
  segments: number;
  /** Those that can be read. */
  messages: number;
  /** Parts of the log that are damaged or missing. Empty for a sound folder. */
  damage: { file: string; position: number; bytes: number; problem: 'damaged' | 'missing' }[];
  /** What a broker puts right by itself: indexes to rebuild, and an unfinished last write. */
  notes: string[];
}

/** Hears each segment as it would be without its damage. */
export type SegmentSink = (contents: SegmentContents, bytes: Buffer) => Promise<void>;

/** One pass over every byte of a data folder. It changes nothing there. */
export class Survey {
  readonly report: DataReport = { segments: 0, messages: 0, damage: [], notes: [] };
  readonly replay = new TolerantReplay();
  readonly gaps: PositionRange[] = [];
  logId = '';
  end = 0;
  readonly #disk: Disk;
  readonly #path: string;
  #backupEnd: number | undefined;

  constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.#path = path;
  }

  async run(sink?: SegmentSink): Promise<void> {
    const format = await readFormat(this.#disk, this.#path);
    if (!format) throw new OrderMqError('INVALID_ARGUMENT', `${this.#path} is not an ordermq data folder`);
    this.logId = format.logId;
    this.#backupEnd = format.backupEnd;
    const unlock = await this.#lock();
    try {
      if (await isBeingRestored({ disk: this.#disk, path: this.#path })) {
        const problem = `${this.#path} is not a whole log: its broker was still fetching it from NATS`;
        throw new OrderMqError('DATA_DAMAGED', problem);
      }
      const directory = join(this.#path, 'log');
      const names = currentSegments(directory, await this.#disk.list(directory));
      for (const [index, name] of names.entries()) await this.#visit(name, names[index + 1], sink);
      const missing = this.gaps.filter((gap) => !this.replay.state.retention.explains(gap));
      if (this.end < (this.#backupEnd ?? 0)) missing.push({ start: this.end, end: this.#backupEnd! });
      for (const { start, end } of missing) {
        if (this.report.damage.some(({ position, bytes }) => position <= start && start <= position + bytes))
          continue;
        this.report.damage.push({
          file: segmentName(directory, start, 0).path,
          position: start,
          bytes: end - start,
          problem: 'missing',
        });
      }
    } finally {
      await unlock();
    }
  }

  /** A backup may be read-only, and then no broker is writing it either. */
  async #lock(): Promise<() => Promise<void>> {
    const nothing = async (): Promise<void> => {};
    if (!(await this.#disk.list(this.#path)).includes('lock')) return nothing;
    const unlock = await this.#disk.tryLock(join(this.#path, 'lock')).catch((error: unknown) => {
      if (hasErrno(error, 'EROFS', 'EACCES')) return nothing;
      throw error;
    });
    if (unlock) return unlock;
    throw new OrderMqError('DATA_LOCKED', `A broker is using the data folder ${this.#path}. Stop it first`);
  }

  async #visit(
    name: SegmentName,
    next: SegmentName | undefined,
    sink: SegmentSink | undefined,
  ): Promise<void> {
    if (name.start > this.end) this.gaps.push({ start: this.end, end: name.start });
    if (name.start > this.end || name.generation > 0) this.replay.noteHole(this.end);
    const file = await readFile(this.#disk, name.path);
    const contents = new SegmentContents(name);
    const batches: Buffer[] = [];
    for (const stretch of stretchesOf(file, name)) {
      if (!stretch.isSound && !next && this.#isTornTail(name, file, stretch)) break;
      const batch = stretch.isSound ? stretch.bytes : this.#mend(name, stretch, next?.start ?? Infinity);
      if (!batch) break;
      this.replay.add(batch);
      contents.add(batch);
      batches.push(batch);
    }

    this.end = contents.end;
    this.report.segments++;
    this.report.messages += contents.index.rowCount;
    // A backup has no indexes.
    if (next && this.#backupEnd === undefined && !(await readIndex(this.#disk, name.indexPath))) {
      this.report.notes.push(`${name.indexPath} is missing or damaged, and will be rebuilt`);
    }
    if (batches.length > 0) await sink?.(contents, Buffer.concat(batches));
  }

  #isTornTail({ start, path }: SegmentName, file: Buffer, { fileOffset }: Stretch): boolean {
    const rest = file.subarray(fileOffset);
    const position = start + fileOffset;
    if (position < (this.#backupEnd ?? 0) || isVouchedFor(rest, position)) return false;
    const { length } = withoutTrailingZeros(rest);
    if (length > 0)
      this.report.notes.push(
        `${path} ends in ${length} bytes of an unfinished write, which will be set aside`,
      );
    return true;
  }

  #mend(name: SegmentName, stretch: Stretch, segmentEnd: number): Buffer | undefined {
    const position = name.start + stretch.fileOffset;
    this.report.damage.push({ file: name.path, position, bytes: stretch.bytes.length, problem: 'damaged' });
    this.replay.noteHole(position);
    return mend(stretch, name, segmentEnd);
  }
}
