import { join } from 'node:path';
import type { DataFolder } from '../store/data-folder.ts';
import { readFile, writeFileAtomically } from '../store/disk.ts';

/** Names the shard whose copy a folder holds. Such a log is only a cache, and may be replaced from NATS. */
const MARK_FILE = 'shard';

/** Not by deleting the mark: a copy may lack the log's end, whose positions must not be given out again. */
export function howToLeave({ path }: DataFolder): string {
  return `run "ordermq restore ${path} NEW_FOLDER", and use that folder`;
}

function markPathOf({ path }: DataFolder): string {
  return join(path, MARK_FILE);
}

export async function readShardMark(folder: DataFolder): Promise<string | undefined> {
  if (!(await folder.disk.list(folder.path)).includes(MARK_FILE)) return undefined;
  return (await readFile(folder.disk, markPathOf(folder))).toString().trim();
}

export async function writeShardMark(folder: DataFolder, shard: string): Promise<void> {
  await writeFileAtomically(folder.disk, markPathOf(folder), Buffer.from(`${shard}\n`));
  await folder.disk.syncDirectory(folder.path);
}
