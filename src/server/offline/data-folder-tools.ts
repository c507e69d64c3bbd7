import { dirname, resolve } from 'node:path';
import { OrderMqError } from '../../model/errors.ts';
import { RESTORE_LEAP } from '../../model/log.ts';
import { BatchFlag } from '../../store/batch.ts';
import { BatchBuilder } from '../../store/batch-builder.ts';
import { DataFolder } from '../../store/data-folder.ts';
import { writeFileAtomically } from '../../store/disk.ts';
import { writeIndexFile } from '../../store/index-file.ts';
import { localDisk } from '../../store/local-disk.ts';
import { segmentName } from '../../store/segment-file.ts';
import { type DataReport, Survey } from './survey.ts';

export interface RestoreReport extends DataReport {
  /** Set if groups were put back to where they stood at this position. They repeat what came after it. */
  groupsRewoundTo?: number | undefined;
}

/** Checks every byte of a data folder that no broker is using. It changes nothing. */
export async function verifyDataFolder(dataDir: string): Promise<DataReport> {
  const survey = new Survey(localDisk, resolve(dataDir));
  await survey.run();
  return survey.report;
}

/**
 * Makes the new data folder `to` from a backup, which it leaves as it is. A damaged one is refused, unless
 * `salvage` is set: then every message that can still be read is kept, at its offset and position.
 */
export async function restoreDataFolder(
  from: string,
  to: string,
  { salvage = false } = {},
): Promise<RestoreReport> {
  const disk = localDisk;
  const target = resolve(to);
  if ((await disk.list(target)).length > 0) throw new OrderMqError('CONFLICT', `${target} is not empty`);
  const check = new Survey(disk, resolve(from));
  await check.run();
  const [damage] = check.report.damage;
  if (damage && !salvage) {
    const problem = `${damage.file} is ${damage.problem} at position ${damage.position}`;
    throw new OrderMqError('DATA_DAMAGED', `${problem}. Use another backup, or salvage this one`);
  }

  // Built under another name, so that an interrupted restore cannot pass for a data folder.
  const folder = await DataFolder.open(disk, `${target}.restoring-${process.pid}`, check.logId);
  const report = await copyInto(folder, new Survey(disk, resolve(from))).finally(folder.close);
  await disk.rename(folder.path, target);
  await disk.syncDirectory(dirname(target));
  return report;
}

async function copyInto({ disk, logDirectory }: DataFolder, survey: Survey): Promise<RestoreReport> {
  await survey.run(async (contents, bytes) => {
    const name = segmentName(logDirectory, contents.name.start, contents.name.generation);
    await writeFileAtomically(disk, name.path, bytes);
    await writeIndexFile(disk, name.indexPath, contents.summarize(), contents.index);
  });

  const { state, holePosition } = survey.replay;
  const position = survey.end + RESTORE_LEAP;
  for (const gap of [...survey.gaps, { start: survey.end, end: position }]) {
    state.replayState({ type: 'retired', ...gap, isWhole: true, minOffsets: [] });
  }
  const checkpoint = new BatchBuilder(position, BatchFlag.startsSegment | BatchFlag.checkpoint);
  // A send that is in doubt may have been delivered since the backup. A forgotten producer does not repeat it.
  for (const record of state.snapshot()) if (record.type !== 'producer') checkpoint.addState(record);
  await writeFileAtomically(disk, segmentName(logDirectory, position, 0).path, checkpoint.seal(position));
  await disk.syncDirectory(logDirectory);
  return { ...survey.report, groupsRewoundTo: holePosition };
}
