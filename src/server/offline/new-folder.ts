import { dirname, join } from 'node:path';
import { OrderMqError } from '../../model/errors.ts';
import { UNFINISHED_MARK } from '../../store/data-folder.ts';
import { type Disk, isOutOfSpace } from '../../store/disk.ts';

/** The root of a new ext4 volume has this, and is as empty as it gets. */
const LOST_AND_FOUND = 'lost+found';

export async function checkIsEmpty(disk: Disk, path: string): Promise<void> {
  const names = (await disk.list(path)).filter((name) => name !== LOST_AND_FOUND);
  if (names.length === 0) return;
  const detail = names.includes(UNFINISHED_MARK)
    ? ': a backup or restore is writing it, or was cut short. If none is running, empty it'
    : '';
  throw new OrderMqError('CONFLICT', `${path} is not empty${detail}`);
}

/**
 * Has `fill` make `entries` in a folder that is new or empty, and sync what is inside them. That is done in place,
 * since the folder may be a volume, and under a mark that keeps every reader away until all is durable.
 * A failure takes the entries away again.
 */
export async function fillNewFolder<T>(
  disk: Disk,
  path: string,
  entries: readonly string[],
  fill: () => Promise<T>,
): Promise<T> {
  await checkIsEmpty(disk, path);
  await disk.makeDirectory(path);
  const markPath = join(path, UNFINISHED_MARK);
  const unlock = await disk.tryLock(markPath);
  if (!unlock) throw new OrderMqError('CONFLICT', `Another backup or restore is writing ${path}`);
  try {
    // Another may have begun and ended since the first look.
    if ((await disk.list(path)).some((name) => name !== UNFINISHED_MARK && name !== LOST_AND_FOUND)) {
      await disk.remove(markPath);
      throw new OrderMqError('CONFLICT', `${path} is not empty`);
    }
    await disk.syncDirectory(path);
    const result = await fill().catch(async (cause: unknown) => {
      for (const name of entries) await disk.removeTree(join(path, name));
      await unmark(disk, path);
      throw isOutOfSpace(cause)
        ? new OrderMqError('DISK_FULL', `The disk of ${path} is full`, { cause })
        : cause;
    });
    await unmark(disk, path);
    await disk.syncDirectory(dirname(path)).catch(() => {}); // We may have no right to read the parent.
    return result;
  } finally {
    await unlock();
  }
}

async function unmark(disk: Disk, path: string): Promise<void> {
  await disk.syncDirectory(path);
  await disk.remove(join(path, UNFINISHED_MARK));
  await disk.syncDirectory(path);
}
