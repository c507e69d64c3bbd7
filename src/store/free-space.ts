import { execFile } from 'node:child_process';
import type { StatsFs } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { promisify } from 'node:util';
import { LRUCache } from 'lru-cache';
import type { DiskSpace } from './disk.ts';

const USUAL_BLOCK_BYTES = 4096;
/** The type of every FUSE file system, and of virtiofs. */
const FUSE_TYPE = 0x65735546;
const STAT_TIMEOUT_MS = 5000;

const blockBytesByDirectory = new LRUCache<string, Promise<number>>({ max: 100 });

export async function spaceOf(directory: string): Promise<DiskSpace> {
  const stats = await statfs(directory);
  const blockBytes = await blockBytesOf(directory, stats);
  return { freeBytes: stats.bavail * blockBytes, totalBytes: stats.blocks * blockBytes };
}

/**
 * Linux counts blocks of `frsize`, which only newer versions of Node tell. `bsize` is the best size for a transfer:
 * the same on most file systems, NFS and ZFS included, but 256 times as much on virtiofs.
 */
function blockBytesOf(directory: string, stats: StatsFs & { frsize?: number }): number | Promise<number> {
  const { bsize, frsize, type } = stats;
  if (process.platform !== 'linux') return bsize;
  if (frsize || bsize <= USUAL_BLOCK_BYTES) return frsize || bsize;
  if (!blockBytesByDirectory.has(directory)) {
    const likeliestBytes = type === FUSE_TYPE ? USUAL_BLOCK_BYTES : bsize;
    const asked = promisify(execFile)('stat', ['-f', '-c', '%S', '--', directory], {
      timeout: STAT_TIMEOUT_MS,
    });
    // An image may have no programs but Node.
    const answer = asked.then(
      ({ stdout }) => Number(stdout) || likeliestBytes,
      () => likeliestBytes,
    );
    blockBytesByDirectory.set(directory, answer);
  }
  return blockBytesByDirectory.get(directory)!;
}
