import type { Command } from 'commander';
import type { DrainDeadLettersOptions, ListDeadLettersOptions } from '../../index.ts';
import type { Session } from '../session.ts';
import { counted, formatNumber, quote, shorten } from '../text.ts';
import { parseCount } from '../values.ts';

export function addDeadLetterCommands(program: Command, session: Session): void {
  const dlq = program.command('dlq').description("list, redrive and purge a group's dead letters");
  const { output } = session;
  const command = (name: string, description: string): Command =>
    dlq
      .command(name)
      .description(description)
      .requiredOption('--group <group>', 'the consumer group')
      .option('--topic <topic>', 'only those that came from this topic')
      .option('--key <key>', 'only those with this key')
      .option('--id <id>', 'only those with this message id');

  command('list', 'list the dead letters, oldest first')
    .option('--limit <count>', 'the most to show', parseCount, 100)
    .option('--after <mark>', 'go on from where the last list ended')
    .action(async (flags: ListDeadLettersOptions) => {
      const isChosen = (flags.topic ?? flags.key ?? flags.id) !== undefined;
      const { total, deadLetters, upTo, next } = await (await session.admin()).listDeadLetters(flags);
      await output.show(deadLetters, (view) =>
        view.table(
          deadLetters,
          {
            stored: ({ storedAt }) => storedAt,
            topic: ({ topic }) => topic,
            key: ({ key }) => key,
            id: ({ id }) => shorten(id, 60),
            attempts: ({ attempts }) => attempts,
            'last error': ({ lastError }) => lastError && shorten(lastError, 60),
            body: ({ preview }) => preview && shorten(preview, 60),
          },
          `There are no ${flags.after ? 'more ' : isChosen ? 'such ' : ''}dead letters${total > 0 || isChosen ? session.ofThoseSeen : ''}.`,
        ),
      );
      if (total > deadLetters.length) {
        const shown = `These are ${flags.after ? '' : 'the first '}${formatNumber(deadLetters.length)} of ${formatNumber(total)}.`;
        output.note(next ? `${shown} For the next: --after ${next}` : shown);
      }
      if (total > 0)
        output.note(
          `To redrive or purge ${total === 1 ? 'this one' : `these ${formatNumber(total)}`} and no later one${isChosen ? ', add to the same options' : ''}: --up-to ${upTo}`,
        );
    });

  const drain = (name: string, description: string): Command =>
    command(name, description).option(
      '--up-to <mark>',
      'only those that "dlq list" counted when it gave this',
    );

  drain('redrive', 'give the dead letters to the group again, in their original order').action(
    async (flags: DrainDeadLettersOptions) => {
      const { count, left } = await (await session.admin()).redriveDeadLetters(flags);
      await output.report({ count, left }, `Redrove ${lettersChosen(count, flags)}.`);
      if (left) {
        const advice = 'Create the topic and redrive again, or purge them';
        throw new Error(
          `Left ${counted(left, 'dead letter')}, damaged or from a topic that is gone. ${advice}`,
        );
      }
    },
  );

  drain('purge', 'discard the dead letters').action(async (flags: DrainDeadLettersOptions) => {
    const upTo = session.asks ? await confirmPurge(session, flags) : flags.upTo;
    const { count } = await (await session.admin()).purgeDeadLetters({ ...flags, upTo });
    await output.report({ count }, `Purged ${lettersChosen(count, flags)}.`);
  });
}

/** Repeats the choice, so that a mistyped or a forgotten one shows. */
function lettersChosen(count: number, { group, topic, key, id }: DrainDeadLettersOptions): string {
  const terms = Object.entries({ topic, key, id }).flatMap(([name, value]) =>
    value === undefined ? [] : `the ${name} ${quote(value)}`,
  );
  const choice = terms.length > 0 ? ` with ${terms.join(' and ')}` : '';
  return `${counted(count, 'dead letter')} of ${quote(group)}${choice}`;
}

/** Resolves to the mark of the letters that the user has agreed to lose. */
async function confirmPurge(session: Session, { upTo, ...choice }: DrainDeadLettersOptions): Promise<string> {
  const seen = await (await session.admin()).listDeadLetters({ ...choice, limit: 1 });
  if (seen.total === 0) return seen.upTo;
  const letters = `${upTo === undefined ? '' : 'up to '}${lettersChosen(seen.total, choice)}`;
  await session.confirm([`This discards ${letters} for good.`], 'Purge them?');
  return upTo ?? seen.upTo;
}
