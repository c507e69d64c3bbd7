import { join } from 'node:path';
import type { DataFolder } from '../store/data-folder.ts';
import { withFile, writeFileAtomically } from '../store/disk.ts';
import { segmentName } from '../store/segment-file.ts';
import type { Archive } from './archive.ts';
import type { Base, BaseFile } from './base.ts';

/** While it is there, the folder's segments are not a log, and must not be opened as one. */
const UNFINISHED_FILE = 'restoring';

export async function isBeingRestored({ disk, path }: Pick<DataFolder, 'disk' | 'path'>): Promise<boolean> {
  return (await disk.list(path)).includes(UNFINISHED_FILE);
}

/** For a log that is damaged. It must then be restored. */
export function discardLog(folder: DataFolder): Promise<void> {
  return keepOnly(folder, new Set());
}

/**
 * Makes the folder's log a copy of the base. Files that it has already stay, or else a base that takes
 * longer to fetch than it stays the same would never be finished.
 */
export async function restoreLog(
  folder: DataFolder,
  archive: Archive,
  base: Base,
  signal: AbortSignal,
): Promise<void> {
  const { disk, logDirectory } = folder;
  const present = new Set((await disk.list(logDirectory)).map((fileName) => join(logDirectory, fileName)));
  const kept = new Set<string>();
  const missing: BaseFile[] = [];
  for (const part of await archive.filesOf(base, signal)) {
    const { path, indexPath } = segmentName(logDirectory, part.start, part.generation);
    const sizeBytes = present.has(path) ? await withFile(disk, path, 'read', (file) => file.size()) : 0;
    if (sizeBytes === part.sizeBytes) kept.add(path).add(indexPath);
    else missing.push(part);
  }
  await keepOnly(folder, kept);
  for (const part of missing) await archive.download(folder, part, signal);
  await disk.syncDirectory(logDirectory);
  await disk.remove(join(folder.path, UNFINISHED_FILE));
}

async function keepOnly({ disk, path, logDirectory }: DataFolder, keptPaths: Set<string>): Promise<void> {
  await writeFileAtomically(disk, join(path, UNFINISHED_FILE), Buffer.alloc(0));
  await disk.syncDirectory(path);
  for (const fileName of await disk.list(logDirectory)) {
    if (!keptPaths.has(join(logDirectory, fileName))) await disk.remove(join(logDirectory, fileName));
  }
}
