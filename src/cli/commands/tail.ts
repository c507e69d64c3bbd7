import type { Command } from 'commander';
import type { TailOptions } from '../../index.ts';
import { isRefusal } from '../errors.ts';
import { didYouMean } from '../near-match.ts';
import type { Session } from '../session.ts';
import { quote } from '../text.ts';
import { parseCount, parseStartPoint } from '../values.ts';
import { printMessage } from './message.ts';

export interface TailFlags extends Pick<TailOptions, 'key' | 'from' | 'tags' | 'filter'> {
  count?: number;
}

export function addTailCommand(program: Command, session: Session): void {
  const command = program
    .command('tail <topic>')
    .description('print messages as they arrive, and leave nothing behind')
    .option('--key <key>', 'only this ordering key')
    .option('--from <first|last|time>', 'where to start (default: last)', parseStartPoint);
  withReadingFlags(command).action((topic: string, flags: TailFlags) => tail(session, topic, flags));
}

export function withReadingFlags(command: Command): Command {
  return command
    .option('--count <count>', 'stop after this many (default: at Ctrl-C)', parseCount)
    .option('--tags <expression>', 'only these tags, as in "created || paid"')
    .option('--filter <expression>', 'only messages whose properties meet this SQL92, as in "total > 100"');
}

export async function tail(session: Session, topic: string, flags: TailFlags): Promise<void> {
  const { output } = session;
  const { count = Infinity, ...wanted } = flags;
  const admin = await session.admin();
  const signal = AbortSignal.any([output.broken, session.interruption()]);
  const onNotice = ({ message }: { message: string }): void => output.warn(message);
  const messages = await admin.tail({ ...wanted, topic, signal, onNotice }).catch(async (error: unknown) => {
    if (signal.aborted) return [];
    if (!isRefusal(error, 'TOPIC_NOT_FOUND')) throw error;
    const names = (await admin.listTopics()).map(({ name }) => name);
    throw new Error(`There is no topic ${quote(topic)}.${didYouMean(topic, names)}`, { cause: error });
  });
  if (flags.from === undefined && !signal.aborted)
    output.note('Waiting for new messages. For earlier ones, add --from first or --from "15m ago".');

  let printed = 0;
  for await (const message of messages) {
    if (!(await printMessage(output, message)) || ++printed === count) return;
  }
}
