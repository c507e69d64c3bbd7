// What start-up does with each state that a crash, or damage, can leave:
//
//   an index is missing or damaged                       rebuild it from its segment
//   a temporary file, or a superseded generation         delete it
//   the last segment ends in zeros                       nothing: that is its preallocation
//   it ends in bytes that no later batch vouches for     a torn write: set them aside if there is room, and report it
//   it is empty                                          delete it, and go on with the one before
//   any other bytes are bad                              refuse, naming the file and position
import { join } from 'node:path';
import { BATCH_MAGIC, claimedBatchBytes, isBatchIntact, readBatchHeader } from './batch.ts';
import type { DataFolder } from './data-folder.ts';
import {
  type DiskFile,
  isOutOfSpace,
  readRange,
  TEMPORARY_SUFFIX,
  withFile,
  writeFileAtomically,
} from './disk.ts';
import type { Reporter } from './reporter.ts';
import type { SealedIndexes, SealedSegment } from './sealed-segment.ts';
import {
  damageIn,
  parseSegmentName,
  SegmentContents,
  type SegmentName,
  segmentName,
} from './segment-file.ts';

export interface RecoveredLog {
  readonly sealed: SealedSegment[];
  /** Its file is durable, and ends where its contents do. */
  readonly active: SegmentContents;
}

export async function recoverLog(
  folder: DataFolder,
  indexes: SealedIndexes,
  reporter: Reporter,
): Promise<RecoveredLog> {
  const { disk, logDirectory } = folder;
  const names = await listSegments(folder);
  let active: SegmentContents;
  for (;;) {
    const name = names.pop() ?? segmentName(logDirectory, 0, 0);
    if (name.generation > 0) throw damageIn(name, 0, name.start);
    active = await withFile(disk, name.path, 'write', (file) => recoverActive(folder, name, file, reporter));
    await disk.remove(name.indexPath);
    if (active.fileBytes > 0 || names.length === 0) break;
    const previous = await indexes.open(names.at(-1)!);
    if (previous.end !== name.start) throw damageIn(previous.name, previous.fileBytes, previous.end);
    await indexes.settled();
    await disk.remove(name.path);
  }
  await disk.syncDirectory(logDirectory);

  const sealed: SealedSegment[] = [];
  for (const name of names) sealed.push(await indexes.open(name));
  return { sealed, active };
}

/** The newest generation of each segment, in log order. */
export function currentSegments(logDirectory: string, fileNames: readonly string[]): SegmentName[] {
  return fileNames
    .flatMap((fileName) => parseSegmentName(logDirectory, fileName) ?? [])
    .sort((a, b) => a.start - b.start || a.generation - b.generation)
    .filter((name, index, sorted) => sorted[index + 1]?.start !== name.start);
}

/** Also deletes what interrupted work left behind. */
async function listSegments({ disk, logDirectory }: DataFolder): Promise<SegmentName[]> {
  const fileNames = await disk.list(logDirectory);
  const names = currentSegments(logDirectory, fileNames);
  const inUse = new Set(names.flatMap(({ path, indexPath }) => [path, indexPath]));
  // A newer generation must be sure to stay before the older one goes.
  await disk.syncDirectory(logDirectory);
  for (const fileName of fileNames) {
    const path = join(logDirectory, fileName);
    const isOurs = /^\d{20}-\d+\.(?:log|index)$/.test(fileName.replace(TEMPORARY_SUFFIX, ''));
    if (isOurs && !inUse.has(path)) await disk.remove(path);
  }
  return names;
}

async function recoverActive(
  folder: DataFolder,
  name: SegmentName,
  file: DiskFile,
  reporter: Reporter,
): Promise<SegmentContents> {
  const contents = await SegmentContents.scan(name, file);
  const rest = await readRange(file, contents.fileBytes, (await file.size()) - contents.fileBytes);
  if (isVouchedFor(rest, contents.end)) throw damageIn(name, contents.fileBytes, contents.end);

  const torn = withoutTrailingZeros(rest);
  if (torn.length > 0) {
    const setAsideIn = await setAside(folder, torn, contents.end);
    reporter.warn(
      { file: name.path, position: contents.end, bytes: torn.length, setAsideIn },
      `The log ended in an unfinished write, which was ${setAsideIn ? 'set aside' : 'dropped: the disk is full'}`,
    );
  }
  await file.resize(contents.fileBytes);
  // The last broker may have written more than it synced, and from now on all of it is visible. Syncing is not
  // enough: after a failed sync Linux still shows the pages from its cache, and never tries them again.
  const { vouchedBytes, fileBytes } = contents;
  await folder.reserve.backing(fileBytes - vouchedBytes, async () => {
    await file.write(await readRange(file, vouchedBytes, fileBytes - vouchedBytes), vouchedBytes);
  });
  await file.sync();
  return contents;
}

/** Resolves to the file, or to nothing on a full disk, which is the likeliest cause of the torn write. */
async function setAside(
  { disk, path }: DataFolder,
  torn: Buffer,
  position: number,
): Promise<string | undefined> {
  const tornPath = join(path, `torn-${position}-${Date.now()}.bin`);
  try {
    await writeFileAtomically(disk, tornPath, torn);
  } catch (error) {
    if (isOutOfSpace(error)) return undefined;
    throw error;
  }
  await disk.syncDirectory(path);
  return tornPath;
}

/** Whether `rest`, which starts with bad bytes at `position`, has a batch written after they were synced. */
export function isVouchedFor(rest: Buffer, position: number): boolean {
  for (let at = rest.indexOf(BATCH_MAGIC, 1); at >= 0; at = rest.indexOf(BATCH_MAGIC, at + 1)) {
    const sizeBytes = claimedBatchBytes(rest.subarray(at), position + at);
    const batch = sizeBytes === undefined ? undefined : rest.subarray(at, at + sizeBytes);
    if (batch && isBatchIntact(batch) && readBatchHeader(batch).synced > position) return true;
  }
  return false;
}

export function withoutTrailingZeros(bytes: Buffer): Buffer {
  let end = bytes.length;
  while (end > 0 && bytes[end - 1] === 0) end--;
  return bytes.subarray(0, end);
}
