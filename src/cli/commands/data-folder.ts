import { SingleBar } from 'cli-progress';
import type { Command } from 'commander';
import type { BackupOptions, BackupReport, DataReport, RestoreOptions, RestoreReport } from '../../broker.ts';
import type { Session } from '../session.ts';
import { counted, formatDuration, formatNumber } from '../text.ts';
import type { View } from '../view.ts';

export function addDataFolderCommands(program: Command, session: Session): void {
  const { output } = session;
  program
    .command('backup <folder>')
    .description('back up a running broker or cluster into a new or empty folder')
    .option('--shard <name>', 'only this shard (default: all)')
    .action(async (folder: string, flags: { shard?: string }) => {
      const options = { ...(await session.reachBroker()), ...flags, signal: session.interruption() };
      const report = await backUpWithProgress(folder, options);
      await output.show([report], (view) => drawBackup(view, report));
    });

  program
    .command('verify <folder>')
    .description('check a backup, or a data folder that no broker is using')
    .action(async (folder: string) => {
      const report = await (await import('../../broker.ts')).verifyDataFolder(folder);
      await output.show([report], (view) => drawReport(view, report));
      if (report.damage.length === 0) return;
      throw new Error('The log is damaged. Restore a backup, or use "ordermq restore --salvage".');
    });

  program
    .command('restore <backup> <folder>')
    .description('make a new data folder from a backup')
    .option('--shard <name>', 'which shard, of a backup that has several')
    .option('--salvage', 'accept a damaged backup, and keep every message that can be read')
    .action(async (backup: string, folder: string, flags: RestoreOptions) => {
      const report = await (await import('../../broker.ts')).restoreDataFolder(backup, folder, flags);
      await output.show([report], (view) => {
        drawReport(view, { ...report, notes: [] });
        if (report.shard !== undefined)
          view.text(`It is the shard ${report.shard}: serve it under that name.`);
        if (report.groupsRewoundTo === undefined) return;
        view.text(
          `Groups were put back to position ${report.groupsRewoundTo}, and will repeat what followed.`,
        );
        drawTopicsKept(view, report);
        drawExpiriesRemoved(view, report);
      });
    });
}

/** Draws on standard error if that is a terminal. */
async function backUpWithProgress(folder: string, options: BackupOptions): Promise<BackupReport> {
  const { backUpBroker } = await import('../../broker.ts');
  const format = '{bar} {percentage}% of {size} MiB, {step}';
  const bar = new SingleBar({ format, clearOnComplete: true, linewrap: true });
  bar.start(1, 0, { size: 0, step: 'copying' });
  try {
    return await backUpBroker(folder, {
      ...options,
      onProgress({ step, doneBytes, totalBytes }) {
        bar.setTotal(totalBytes);
        bar.update(doneBytes, { step, size: formatNumber(Math.ceil(totalBytes / 2 ** 20)) });
      },
    });
  } catch (error) {
    if (options.signal?.aborted) throw new Error('Interrupted. No backup was made.', { cause: error });
    throw error;
  } finally {
    bar.stop();
  }
}

function drawBackup(view: View, { path, shards }: BackupReport): void {
  view.text(`Backed up to ${path}, and checked.`);
  view.table(shards, {
    shard: ({ name }) => name,
    messages: ({ messages }) => messages,
    bytes: ({ bytes }) => bytes,
  });
}

function drawTopicsKept(view: View, { topicsKept }: RestoreReport): void {
  if (topicsKept.length === 0) return;
  view.text(
    'These topics may have lost their retention, so they now keep their messages for ten years.',
    'Set each with "ordermq topic configure", and --retention or --default-retention.',
  );
  view.table(topicsKept, {
    topic: ({ topic }) => topic,
    'last known retention': ({ lastRetentionMs }) =>
      lastRetentionMs === undefined ? 'none of its own' : formatDuration(lastRetentionMs),
  });
}

function drawExpiriesRemoved(view: View, { expiriesRemoved }: RestoreReport): void {
  if (expiriesRemoved.length === 0) return;
  view.text('These groups no longer expire. If they should, use "ordermq group configure --expire-after".');
  view.table(expiriesRemoved, {
    group: ({ group }) => group,
    'last known expiry': ({ expireAfterMs }) => formatDuration(expireAfterMs),
  });
}

function drawReport(view: View, { segments, messages, damage, notes }: DataReport): void {
  const verdict = damage.length === 0 ? 'No damage' : `Damage in ${counted(damage.length, 'place')}`;
  view.text(
    `${verdict}. ${counted(messages, 'readable message')} in ${counted(segments, 'segment')}.`,
    ...notes,
  );
  view.table(damage, {
    problem: ({ problem }) => problem,
    position: ({ position }) => BigInt(position),
    bytes: ({ bytes }) => bytes,
    file: ({ file }) => file,
  });
}
