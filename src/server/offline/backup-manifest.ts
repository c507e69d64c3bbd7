// A backup has a data folder for each shard, under the shard's name, and a manifest that lists them.
import { join } from 'node:path';
import * as z from 'zod';
import { OrderMqError, quote } from '../../model/errors.ts';
import { BACKUP_MANIFEST, checkIsFinished } from '../../store/data-folder.ts';
import { type Disk, readFile, writeFileAtomically } from '../../store/disk.ts';

/** Such a name is safe as a folder's. */
export const SHARD_FOLDER_NAME = /^[\w-]{1,64}$/;

const manifest = z.object({ shards: z.array(z.string().regex(SHARD_FOLDER_NAME)).min(1) });

export interface LogFolder {
  readonly path: string;
  /** Only a backup tells. */
  readonly shard?: string;
}

export function writeManifest(
  disk: Disk,
  path: string,
  shards: readonly string[],
  begunAt: Date,
): Promise<void> {
  const text = `${JSON.stringify({ begunAt, shards })}\n`;
  return writeFileAtomically(disk, join(path, BACKUP_MANIFEST), Buffer.from(text));
}

/** The shards of a backup, or the one that is `wanted`. Any other folder stands for itself. */
export async function logFoldersIn(disk: Disk, path: string, wanted?: string): Promise<LogFolder[]> {
  const names = await disk.list(path);
  checkIsFinished(path, names);
  if (!names.includes(BACKUP_MANIFEST)) {
    if (wanted === undefined) return [{ path }];
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      `${path} has no ${BACKUP_MANIFEST}, and so no shards to choose from`,
    );
  }
  const shards = await readShards(disk, join(path, BACKUP_MANIFEST));
  if (wanted !== undefined && !shards.includes(wanted))
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      `${path} has no shard ${quote(wanted)}, only ${shards.join(', ')}`,
    );
  return (wanted === undefined ? shards : [wanted]).map((shard) => ({ path: join(path, shard), shard }));
}

async function readShards(disk: Disk, manifestPath: string): Promise<string[]> {
  const text = (await readFile(disk, manifestPath)).toString();
  try {
    return manifest.parse(JSON.parse(text)).shards;
  } catch (cause) {
    const remedy = "Name a shard's own folder in place of the backup";
    throw new OrderMqError('DATA_DAMAGED', `${manifestPath} is damaged. ${remedy}`, { cause });
  }
}
