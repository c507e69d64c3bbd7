import type { Command } from 'commander';
import type { Session } from '../session.ts';
import { confirmRollback } from '../stakes.ts';
import { counted, formatNumber, shorten } from '../text.ts';
import { parseCount } from '../values.ts';

export function addTransactionCommands(program: Command, session: Session): void {
  const transaction = program.command('transaction').description('list and decide transactional messages');
  const { output } = session;

  transaction
    .command('list <topic>')
    .description('list the transactions that have not ended, oldest first')
    .option('--limit <count>', 'the most to show', parseCount, 100)
    .option('--after <id>', 'go on behind this one')
    .action(async (topic: string, flags: { limit: number; after?: string }) => {
      const { total, transactions, next } = await (
        await session.admin()
      ).listTransactions({ topic, ...flags });
      await output.show(transactions, (view) =>
        view.table(
          transactions,
          {
            id: ({ id }) => id,
            state: ({ state }) => (state === 'setAside' ? 'set aside' : state),
            stored: ({ storedAt }) => storedAt,
            'producer group': ({ producerGroup }) => producerGroup,
            producers: ({ producers }) => producers,
            checks: ({ checks }) => checks,
            key: ({ key }) => key,
            'message id': ({ messageId }) => shorten(messageId, 60),
            body: ({ preview }) => preview && shorten(preview, 60),
          },
          `There are no ${total > 0 ? 'more ' : ''}open transactions.`,
        ),
      );
      if (next) output.note(`There are ${formatNumber(total)} in all. For the next: --after ${next}`);
    });

  transaction
    .command('commit <topic> <id>')
    .description("deliver the message, at the end of its key's order")
    .action(async (topic: string, id: string) => {
      await (await session.admin()).commitTransaction({ topic, id });
      await output.report({ id, outcome: 'committed' }, 'It is committed.');
    });

  transaction
    .command('rollback <topic> <id>')
    .description('discard the message')
    .action(async (topic: string, id: string) => {
      await confirmRollback(session, { topic, id });
      await (await session.admin()).rollbackTransaction({ topic, id });
      await output.report({ id, outcome: 'rolledBack' }, 'It is rolled back.');
    });

  transaction
    .command('recheck <topic>')
    .description('ask the producers again about those that were set aside')
    .action(async (topic: string) => {
      const { count } = await (await session.admin()).recheckTransactions({ topic });
      await output.report({ count }, `Reopened ${counted(count, 'transaction')}.`);
    });
}
