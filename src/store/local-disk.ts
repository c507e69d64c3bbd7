import { constants, writeSync } from 'node:fs';
import { type FileHandle, mkdir, open, readdir, rename, rm, statfs } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { type Disk, type DiskFile, hasErrno } from './disk.ts';

const READ_WRITE = constants.O_RDWR | constants.O_CREAT;
/** Messages are nobody else's business. */
const OWNER_ONLY = 0o600;
const SMALL_WRITE_BYTES = 65_536;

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

  open: async (path, mode) => localFile(await open(path, mode === 'read' ? 'r' : READ_WRITE, OWNER_ONLY)),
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
      for (let done = doneAtOnce; done < bytes.length;) {
        done += (await handle.write(bytes, done, bytes.length - done, fileOffset + done)).bytesWritten;
      }
    },

    resize: (sizeBytes) => handle.truncate(sizeBytes),
    sync: () => handle.datasync(),
    close: () => handle.close(),
  };
}
