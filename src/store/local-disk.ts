import { constants, writeSync } from 'node:fs';
import { type FileHandle, mkdir, open, readdir, rename, rm, statfs } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { type Disk, type DiskFile, hasErrno, syncingEachWrite } from './disk.ts';

const READ_WRITE = constants.O_RDWR | constants.O_CREAT;
/** Messages are nobody else's business. */
const OWNER_ONLY = 0o600;
const SMALL_WRITE_BYTES = 65_536;
/** Elsewhere the flag is missing or, as on macOS, does not flush the drive's cache. */
const HAS_WRITE_THROUGH = process.platform === 'linux';

export const localDisk: Disk = {
  async makeDirectory(path) {
    await mkdir(path, { recursive: true });
  },

  async list(directory) {
    try {
      return await readdir(directory);
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return [];
      throw error;
    }
  },

  async open(path, mode) {
    if (mode === 'write-through' && HAS_WRITE_THROUGH)
      return writeThroughFile(await open(path, READ_WRITE | constants.O_DSYNC, OWNER_ONLY));
    const file = localFile(await open(path, mode === 'read' ? 'r' : READ_WRITE, OWNER_ONLY));
    return mode === 'write-through' ? syncingEachWrite(file) : file;
  },

  remove: (path) => rm(path, { force: true }),
  rename,

  async syncDirectory(path) {
    // Windows cannot open a directory, and journals its changes anyway.
    if (process.platform === 'win32') return;
    const directory = await open(path, 'r');
    await directory.sync().finally(() => directory.close());
  },

  async space(directory) {
    const { bavail, blocks, bsize } = await statfs(directory);
    return { freeBytes: bavail * bsize, totalBytes: blocks * bsize };
  },

  async tryLock(path) {
    const locks = createRequire(import.meta.url)('fs-native-extensions') as { tryLock(fd: number): boolean };
    const handle = await open(path, READ_WRITE, OWNER_ONLY);
    if (locks.tryLock(handle.fd)) return () => handle.close();
    await handle.close();
    return undefined;
  },
};

function localFile(handle: FileHandle): DiskFile {
  return {
    size: async () => (await handle.stat()).size,

    async read(target, fileOffset) {
      let done = 0;
      while (done < target.length) {
        const { bytesRead } = await handle.read(target, done, target.length - done, fileOffset + done);
        if (bytesRead === 0) break;
        done += bytesRead;
      }
      return done;
    },

    async write(bytes, fileOffset) {
      // A small write only reaches the page cache, and takes less time than handing it to another thread.
      const doneAtOnce =
        bytes.length <= SMALL_WRITE_BYTES ? writeSync(handle.fd, bytes, 0, bytes.length, fileOffset) : 0;
      await writeAll(handle, bytes.subarray(doneAtOnce), fileOffset + doneAtOnce);
    },

    resize: (sizeBytes) => handle.truncate(sizeBytes),
    sync: () => handle.datasync(),
    close: () => handle.close(),
  };
}

/** One trip to another thread, where a write and a sync take two, and each waits for the event loop. */
function writeThroughFile(handle: FileHandle): DiskFile {
  return { ...localFile(handle), write: (bytes, fileOffset) => writeAll(handle, bytes, fileOffset) };
}

async function writeAll(handle: FileHandle, bytes: Buffer, fileOffset: number): Promise<void> {
  for (let done = 0; done < bytes.length;) {
    done += (await handle.write(bytes, done, bytes.length - done, fileOffset + done)).bytesWritten;
  }
}
