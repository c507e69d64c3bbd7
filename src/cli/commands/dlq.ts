import type { Command } from 'commander';
import type { DrainDeadLettersOptions } from '../../index.ts';
import type { Session } from '../session.ts';
import { counted, formatNumber, shorten } from '../text.ts';
import { parseCount } from '../values.ts';

export function addDeadLetterCommands(program: Command, session: Session): void {
  const dlq = program.command('dlq').description("list, redrive and purge a group's dead letters");
  const { output } = session;
  const command = (name: string, description: string): Command =>
    dlq.command(name).description(description).requiredOption('--group <group>', 'the consumer group');

  command('list', 'list the dead letters, oldest first')
    .option('--limit <count>', 'the most to show', parseCount, 100)
    .action(async (flags: { group: string; limit: number }) => {
      const { total, deadLetters, upTo } = await (await session.admin()).listDeadLetters(flags);
      await output.show(deadLetters, (view) =>
        view.table(
          deadLetters,
          {
            stored: ({ storedAt }) => storedAt,
            topic: ({ topic }) => topic,
            key: ({ key }) => key,
            attempts: ({ attempts }) => attempts,
            'last error': ({ lastError }) => lastError && shorten(lastError, 60),
            body: ({ preview }) => preview && shorten(preview, 60),
          },
          `There are no dead letters${total > 0 ? session.ofThoseSeen : ''}.`,
        ),
      );
      if (total > deadLetters.length) {
        output.note(`These are the first ${formatNumber(deadLetters.length)} of ${formatNumber(total)}.`);
      }
      if (total > 0)
        output.note(`To redrive or purge these ${formatNumber(total)} and no later one: --up-to ${upTo}`);
    });

  const drain = (name: string, description: string): Command =>
    command(name, description).option(
      '--up-to <mark>',
      'only those that "dlq list" counted when it gave this',
    );

  drain('redrive', 'give the dead letters to the group again, in their original order').action(
    async (flags: DrainDeadLettersOptions) => {
      const { count } = await (await session.admin()).redriveDeadLetters(flags);
      await output.report({ count }, `Redrove ${counted(count, 'dead letter')}.`);
    },
  );

  drain('purge', 'discard the dead letters').action(async (flags: DrainDeadLettersOptions) => {
    const { count } = await (await session.admin()).purgeDeadLetters(flags);
    await output.report({ count }, `Purged ${counted(count, 'dead letter')}.`);
  });
}
