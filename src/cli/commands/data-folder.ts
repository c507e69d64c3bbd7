import type { Command } from 'commander';
import type { DataReport } from '../../broker.ts';
import type { Session } from '../session.ts';
import { counted } from '../text.ts';
import type { View } from '../view.ts';

export function addDataFolderCommands(program: Command, { output }: Session): void {
  program
    .command('verify <folder>')
    .description('check a data folder that no broker is using')
    .action(async (folder: string) => {
      const report = await (await import('../../broker.ts')).verifyDataFolder(folder);
      await output.show([report], (view) => drawReport(view, report));
      if (report.damage.length === 0) return;
      throw new Error('The log is damaged. Restore a backup, or use "ordermq restore --salvage".');
    });

  program
    .command('restore <backup> <folder>')
    .description('make a new data folder from a backup')
    .option('--salvage', 'accept a damaged backup, and keep every message that can be read')
    .action(async (backup: string, folder: string, flags: { salvage?: true }) => {
      const report = await (await import('../../broker.ts')).restoreDataFolder(backup, folder, flags);
      await output.show([report], (view) => {
        drawReport(view, { ...report, notes: [] });
        if (report.groupsRewoundTo === undefined) return;
        view.text(
          `Groups were put back to position ${report.groupsRewoundTo}, and will repeat what followed.`,
        );
      });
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
