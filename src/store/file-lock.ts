import { createRequire } from 'node:module';
import { messageOf, OrderMqError } from '../model/errors.ts';
import { hasErrno } from './disk.ts';

interface Addon {
  /** A length of 0 means the whole file. */
  tryLock(fd: number, offset: number, lengthBytes: number, isExclusive: boolean): void;
}

/** False if another holds the lock. The kernel ends it when the file is closed, or its process dies. */
export function tryLockFile(fd: number): boolean {
  const addon = loadAddon();
  try {
    addon.tryLock(fd, 0, 0, true);
    return true;
  } catch (error) {
    if (hasErrno(error, 'EAGAIN')) return false;
    throw error;
  }
}

/**
 * By its path, since on Alpine the package's own loader looks for a musl build that it does not ship. The Linux
 * build calls only what musl has too, and musl answers to the name of glibc's library.
 */
function loadAddon(): Addon {
  const host = `${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url)(`fs-native-extensions/prebuilds/${host}/fs-native-extensions.node`);
  } catch (cause) {
    const problem = `A data folder cannot be locked on ${host}: ${messageOf(cause)}`;
    throw new OrderMqError('UNSUPPORTED', problem, { cause });
  }
}
