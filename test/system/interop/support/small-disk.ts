import { mkdtempSync, rmdirSync, statfsSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isOutOfSpace } from '../../../../src/store/disk.ts';
import { Child } from '../../../support/child.ts';

const MOUNT_AND_WAIT = 'mount -t tmpfs -o "size=$1" small-disk "$2" && echo mounted && exec cat';

/**
 * A real file system of this size, which is gone after the test. It is mounted in the namespace of a process that
 * does nothing else, and reached through that one's root, so it outlasts the brokers that use it.
 */
export async function smallDisk(sizeBytes: number, onFinished: (cleanUp: () => Promise<void>) => void) {
  const mountPoint = mkdtempSync(join(tmpdir(), 'ordermq-test-'));
  const holder = new Child('unshare', ['-rm', 'sh', '-c', MOUNT_AND_WAIT, 'sh', `${sizeBytes}`, mountPoint]);
  onFinished(() => holder.kill().then(() => rmdirSync(mountPoint)));
  await holder.waitForLine(/mounted/).catch((cause: unknown) => {
    throw new Error('These tests need Linux, and the right to mount a tmpfs under "unshare -rm"', { cause });
  });
  const path = `/proc/${holder.pid}/root${mountPoint}`;
  const freeBytes = () => {
    const { bavail, bsize } = statfsSync(path);
    return bavail * bsize;
  };
  return {
    path,
    freeBytes,
    /** Something else takes every byte that is free. */
    fill() {
      try {
        writeFileSync(join(path, 'filler'), Buffer.alloc(freeBytes() + 65_536, 1), { flag: 'a' });
      } catch (error) {
        if (!isOutOfSpace(error)) throw error;
      }
    },
  };
}
