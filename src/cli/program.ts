import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
import { OrderMqError } from '../index.ts';
import { addSecurityFlags } from './client-security.ts';
import { addBenchCommand } from './commands/bench.ts';
import { addClusterCommands } from './commands/cluster.ts';
import { addConsumeCommand } from './commands/consume.ts';
import { addDataFolderCommands } from './commands/data-folder.ts';
import { addDeadLetterCommands } from './commands/dlq.ts';
import { addGroupCommands } from './commands/group.ts';
import { addKeyCommands } from './commands/key.ts';
import { addMessageCommands } from './commands/message.ts';
import { addSendCommand } from './commands/send.ts';
import { addServeCommand } from './commands/serve.ts';
import { addTailCommand } from './commands/tail.ts';
import { addTopicCommands } from './commands/topic.ts';
import { addTransactionCommands } from './commands/transaction.ts';
import { messageOf, UsageError } from './errors.ts';
import { didYouMean } from './near-match.ts';
import { Output } from './output.ts';
import { Session } from './session.ts';
import { escapeText } from './text.ts';

const ExitStatus = { done: 0, failed: 1, wrongUsage: 2 } as const;

/** Runs one command line, and gives its exit status. */
export async function run(args: string[]): Promise<number> {
  const { version } = createRequire(import.meta.url)('ordermq/package.json') as { version: string };
  const program = new Command('ordermq')
    .description('A message broker whose one job is order.')
    .version(version)
    .option('-n, --name-server <address>', 'the broker to reach (default: NAMESRV_ADDR, else 127.0.0.1:9876)')
    .option('--json', 'print one JSON value a line')
    .option('-y, --yes', 'on a terminal, do not ask before a change that cannot be undone')
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: (text, write) => write(text.split('\n').map(escapeText).join('\n')) })
    .showHelpAfterError('(add --help for usage)')
    .exitOverride();
  const options = program.opts<{ nameServer?: string; json?: true; yes?: true }>();
  const output = new Output(options);
  const session = new Session(options, output);

  addSecurityFlags(program);
  addServeCommand(program, session);
  addTopicCommands(program, session);
  addSendCommand(program, session);
  addTailCommand(program, session);
  addConsumeCommand(program, session);
  addGroupCommands(program, session);
  addKeyCommands(program, session);
  addDeadLetterCommands(program, session);
  addTransactionCommands(program, session);
  addMessageCommands(program, session);
  addDataFolderCommands(program, session);
  addBenchCommand(program, session);
  addClusterCommands(program, session);

  try {
    await program.parseAsync(args, { from: 'user' });
    await output.finish();
    return ExitStatus.done;
  } catch (error) {
    if (error instanceof CommanderError)
      return error.exitCode === 0 ? ExitStatus.done : ExitStatus.wrongUsage;
    output.note(`error: ${await withNearMatch(session, error)}`);
    return isWrongUsage(error) ? ExitStatus.wrongUsage : ExitStatus.failed;
  } finally {
    await session.close();
  }
}

/** The error's message, and for a group or a topic that does not exist, the one that may have been meant. */
async function withNearMatch(session: Session, error: unknown): Promise<string> {
  const detail = error instanceof OrderMqError ? error.detail : undefined;
  if (detail?.code !== 'NO_GROUP' && detail?.code !== 'NO_TOPIC') return messageOf(error);
  const isGroup = detail.code === 'NO_GROUP';
  const known = await session
    .admin()
    .then<{ name: string }[]>((admin) => (isGroup ? admin.listGroups() : admin.listTopics()))
    .catch(() => []);
  const names = known.map(({ name }) => name);
  const hint = didYouMean(isGroup ? detail.group : detail.topic, names);
  return messageOf(error) + (hint && `.${hint}`);
}

function isWrongUsage(error: unknown): boolean {
  return error instanceof UsageError || (error instanceof OrderMqError && error.code === 'INVALID_ARGUMENT');
}
