import { join } from 'node:path';
import { OrderMqError } from '../model/errors.ts';
import { LOG_READ_BYTES_MAX } from '../model/log.ts';
import { writeFormat } from '../store/data-folder.ts';
import { type Disk, withFile } from '../store/disk.ts';
import { segmentName } from '../store/segment-file.ts';
import type { Listing, LogFile, LogSource } from './log-source.ts';

const READS_AT_ONCE = 4;
/** After this many listings in a row that leave no less to copy than an earlier one did, it will never catch up. */
const FRUITLESS_LISTINGS_MAX = 30;

/**
 * Copies a log that is being written and trimmed. Any one listing is a whole log, and under one tenure a file only
 * ever grows. So when retention takes a file that it still lacks, it goes on with a new listing, and keeps what
 * it has of that one.
 */
export class LogCopy {
  readonly path: string;
  /** Of the listing that it is working on. */
  totalBytes = 0;
  copiedBytes = 0;
  readonly #disk: Disk;
  readonly #source: LogSource;
  readonly #onProgress: () => void;
  readonly #logDirectory: string;
  /** How many bytes each file has, by its path. */
  readonly #sizes = new Map<string, number>();
  #tenure: string | undefined;

  constructor(disk: Disk, path: string, source: LogSource, onProgress: () => void) {
    this.path = path;
    this.#disk = disk;
    this.#source = source;
    this.#onProgress = onProgress;
    this.#logDirectory = join(path, 'log');
  }

  /** Leaves a durable data folder at `path`. */
  async run(): Promise<void> {
    await this.#disk.makeDirectory(this.#logDirectory);
    let leastLackingBytes = Infinity;
    for (let fruitless = 0; fruitless < FRUITLESS_LISTINGS_MAX;) {
      const listing = await this.#source.list();
      await this.#adopt(listing);
      const lackingBytes = this.totalBytes - this.copiedBytes;
      await this.#checkRoomFor(lackingBytes);
      if (await this.#copyAll(listing)) return this.#finish(listing);
      fruitless = lackingBytes < leastLackingBytes ? 0 : fruitless + 1;
      leastLackingBytes = Math.min(leastLackingBytes, lackingBytes);
    }
    const problem = 'Retention deletes the log faster than the backup can copy it';
    throw new OrderMqError('TIMEOUT', `${problem}. Back up nearer to the broker, or at a quieter time`);
  }

  async #adopt({ tenure, files }: Listing): Promise<void> {
    const kept = new Set(tenure === this.#tenure ? files.map((file) => this.#pathOf(file)) : []);
    for (const [path, sizeBytes] of this.#sizes) {
      if (kept.has(path)) continue;
      await this.#disk.remove(path);
      this.#sizes.delete(path);
      this.copiedBytes -= sizeBytes;
    }
    this.#tenure = tenure;
    this.totalBytes = files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
    this.#onProgress();
  }

  /** The disk may be the broker's own, so it is better not filled to find out. */
  async #checkRoomFor(sizeBytes: number): Promise<void> {
    const { freeBytes } = await this.#disk.space(this.path);
    if (sizeBytes <= freeBytes) return;
    throw new OrderMqError(
      'DISK_FULL',
      `${this.path} needs ${sizeBytes} bytes, and its disk has ${freeBytes} free`,
    );
  }

  /** Oldest first, to get ahead of retention. False if the listing went out of date. */
  async #copyAll({ tenure, files }: Listing): Promise<boolean> {
    for (const file of files) if (!(await this.#copy(tenure, file))) return false;
    return true;
  }

  async #copy(tenure: string, file: LogFile): Promise<boolean> {
    const { start, generation, sizeBytes } = file;
    const path = this.#pathOf(file);
    let doneBytes = this.#sizes.get(path) ?? 0;
    if (doneBytes === sizeBytes) return true;
    this.#sizes.set(path, doneBytes);
    return withFile(this.#disk, path, 'write', async (target) => {
      while (doneBytes < sizeBytes) {
        const reads = nextRanges(doneBytes, sizeBytes).map((range) =>
          this.#source.read({ tenure, start, generation, ...range }),
        );
        for (const bytes of await Promise.all(reads)) {
          if (!bytes) return false;
          await target.write(bytes, doneBytes);
          this.#sizes.set(path, (doneBytes += bytes.length));
          this.copiedBytes += bytes.length;
        }
        this.#onProgress();
      }
      await target.sync();
      return true;
    });
  }

  /** The format file comes last: without it no release takes the folder for a log. */
  async #finish({ format, logId, end }: Listing): Promise<void> {
    await this.#disk.syncDirectory(this.#logDirectory);
    await writeFormat(this.#disk, this.path, { format, logId, backupEnd: end });
    await this.#disk.syncDirectory(this.path);
  }

  #pathOf({ start, generation }: LogFile): string {
    return segmentName(this.#logDirectory, start, generation).path;
  }
}

function nextRanges(from: number, end: number): { fileOffset: number; lengthBytes: number }[] {
  return Array.from({ length: READS_AT_ONCE }, (_, index) => from + index * LOG_READ_BYTES_MAX)
    .filter((fileOffset) => fileOffset < end)
    .map((fileOffset) => ({ fileOffset, lengthBytes: Math.min(LOG_READ_BYTES_MAX, end - fileOffset) }));
}
