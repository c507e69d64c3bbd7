import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { KIB } from '../model/limits.ts';
import { type Disk, type DiskFile, isOutOfSpace, withFile } from './disk.ts';

const RESERVE_FILE = 'reserve';
const BLOCK_BYTES = 256 * KIB;

/** Disk space that is set aside in a file, for the log to use when something else fills the disk. */
export class Reserve {
  sizeBytes = 0;
  readonly #disk: Disk;
  readonly #path: string;
  readonly #inTurn = pLimit(1);

  private constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.#path = path;
  }

  static async open(disk: Disk, folderPath: string): Promise<Reserve> {
    const reserve = new Reserve(disk, join(folderPath, RESERVE_FILE));
    if ((await disk.list(folderPath)).includes(RESERVE_FILE))
      reserve.sizeBytes = await withFile(disk, reserve.#path, 'read', (file) => file.size());
    return reserve;
  }

  /** False if the disk had room for only a part, which it keeps. */
  async grow(addedBytes: number): Promise<boolean> {
    // Random, since a file system may store zeros in no space at all.
    const block = randomBytes(Math.min(addedBytes, BLOCK_BYTES));
    const append = async (file: DiskFile): Promise<void> => {
      try {
        for (const end = this.sizeBytes + addedBytes; this.sizeBytes < end;) {
          const piece = block.subarray(0, end - this.sizeBytes);
          await file.write(piece, this.sizeBytes);
          this.sizeBytes += piece.length;
        }
      } finally {
        await file.resize(this.sizeBytes);
      }
    };
    try {
      await this.#inTurn(() => withFile(this.#disk, this.#path, 'write', append));
      return true;
    } catch (error) {
      if (!isOutOfSpace(error)) throw error;
      return false;
    }
  }

  /** No more than is asked for, since whatever filled the disk would take the rest. False if it was empty. */
  release(wantedBytes: number): Promise<boolean> {
    return this.#inTurn(async () => {
      if (this.sizeBytes === 0) return false;
      this.sizeBytes = Math.max(0, this.sizeBytes - wantedBytes);
      await withFile(this.#disk, this.#path, 'write', (file) => file.resize(this.sizeBytes));
      return true;
    });
  }

  /** For a write over bytes that a file has already, which a copy-on-write file system needs room for. */
  async backing(bytes: number, write: () => Promise<void>): Promise<void> {
    for (;;) {
      try {
        return await write();
      } catch (error) {
        if (!isOutOfSpace(error) || !(await this.release(bytes + BLOCK_BYTES))) throw error;
      }
    }
  }
}
