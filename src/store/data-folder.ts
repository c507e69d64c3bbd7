import { randomBytes } from 'node:crypto';
import { dirname, join } from 'node:path';
import { OrderMqError } from '../protocol/errors.ts';
import { type Disk, isOutOfSpace, readFile, withFile, writeFileAtomically } from './disk.ts';

/** Each format only adds to the one before, so an older folder needs nothing but the new number. */
export const FORMAT_VERSION = 2;
const FORMAT_FILE = 'format.json';

/** A data folder, locked against other brokers. */
export class DataFolder {
  readonly disk: Disk;
  readonly path: string;
  readonly logDirectory: string;
  /** Tells this log from every other, so that positions from two are never compared. */
  readonly logId: string;
  readonly close: () => Promise<void>;

  private constructor(disk: Disk, path: string, logId: string, unlock: () => Promise<void>) {
    this.disk = disk;
    this.path = path;
    this.logDirectory = join(path, 'log');
    this.logId = logId;
    this.close = unlock;
  }

  /** Creates the folder if it is new, as the log `newLogId`. */
  static async open(disk: Disk, path: string, newLogId = randomLogId()): Promise<DataFolder> {
    // Before the lock, so that a folder we cannot read is left untouched.
    await readLogId(disk, path);
    await disk.makeDirectory(join(path, 'log'));
    const unlock = await disk.tryLock(join(path, 'lock'));
    if (!unlock) throw new OrderMqError('DATA_LOCKED', `Another broker is using the data folder ${path}`);
    try {
      const logId = await readLogId(disk, path);
      if (logId === undefined) {
        const format = `${JSON.stringify({ format: FORMAT_VERSION, logId: newLogId })}\n`;
        await writeFileAtomically(disk, join(path, FORMAT_FILE), Buffer.from(format));
        await disk.syncDirectory(dirname(path)).catch(() => {}); // We may have no right to read the parent.
      }
      await disk.syncDirectory(path);
      const folder = new DataFolder(disk, path, logId ?? newLogId, unlock);
      await folder.#raiseFormat();
      return folder;
    } catch (error) {
      await unlock();
      throw error;
    }
  }

  /** Sets disk space aside, for acks to use when something else fills the disk. False if there is no room. */
  async keepReserve(sizeBytes: number): Promise<boolean> {
    try {
      await withFile(this.disk, join(this.path, 'reserve'), 'write', async (file) => {
        // Random, since a file system may store zeros in no space at all.
        const block = randomBytes(Math.min(sizeBytes, 1 << 18));
        for (let at = await file.size(); at < sizeBytes; at += block.length) await file.write(block, at);
      });
      return true;
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      await this.releaseReserve();
      return false;
    }
  }

  releaseReserve(): Promise<void> {
    return this.disk.remove(join(this.path, 'reserve'));
  }

  /**
   * Keeps older brokers from misreading what this one will write. One digit is overwritten in place, which cannot
   * tear, and on most file systems needs no space. Even the same digit: the last start may have failed to sync it.
   */
  async #raiseFormat(): Promise<void> {
    const path = join(this.path, FORMAT_FILE);
    const digitAt = (await readFile(this.disk, path)).toString('latin1').search(/(?<="format"\s*:\s*)\d/);
    const write = (): Promise<void> =>
      withFile(this.disk, path, 'write-through', (file) =>
        file.write(Buffer.from(`${FORMAT_VERSION}`), digitAt),
      );
    await write().catch((error: unknown) => {
      if (!isOutOfSpace(error)) throw error;
      return this.releaseReserve().then(write);
    });
  }
}

export function randomLogId(): string {
  return randomBytes(12).toString('base64url');
}

/** Nothing for a folder that has no log yet. */
export async function readLogId(disk: Disk, path: string): Promise<string | undefined> {
  const formatPath = join(path, FORMAT_FILE);
  if (!(await disk.list(path)).includes(FORMAT_FILE)) {
    if ((await disk.list(join(path, 'log'))).length === 0) return undefined;
    throw new OrderMqError(
      'DATA_DAMAGED',
      `${formatPath} is missing, but there are files in the folder "log"`,
    );
  }
  const { format, logId } = parseFormat(await readFile(disk, formatPath));
  if (typeof format === 'number' && format > FORMAT_VERSION) {
    const problem = `has format ${format}, and this ordermq reads up to ${FORMAT_VERSION}: upgrade ordermq`;
    throw new OrderMqError('DATA_FORMAT', `The data folder ${path} ${problem}`);
  }
  if (!Number.isInteger(format) || Number(format) < 1 || typeof logId !== 'string') {
    throw new OrderMqError('DATA_DAMAGED', `${formatPath} is damaged`);
  }
  return logId;
}

function parseFormat(bytes: Buffer): { format?: unknown; logId?: unknown } {
  try {
    return { ...JSON.parse(bytes.toString()) };
  } catch {
    return {};
  }
}
