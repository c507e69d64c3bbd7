import { resolve } from 'node:path';
import type { Command } from 'commander';
import { OrderMqError } from '../../index.ts';
import { addSettingFlags, gatherSettings, withFlags } from '../broker-settings.ts';
import { messageOf, UsageError } from '../errors.ts';
import { type Session, whenAborted } from '../session.ts';

export function addServeCommand(program: Command, session: Session): void {
  const command = program.command('serve').description('run a broker');
  addSettingFlags(command);
  command.action((flags: Record<string, unknown>) => serve(session, flags));
}

async function serve(session: Session, flags: Record<string, unknown>): Promise<void> {
  const { output } = session;
  const settings = await gatherSettings(flags, (text) => output.warn(text));
  const { startBroker } = await import('../../broker.ts');
  const broker = await startBroker(settings).catch((error: unknown) => {
    const isBadSetting = error instanceof OrderMqError && error.code === 'INVALID_ARGUMENT';
    throw isBadSetting ? new UsageError(withFlags(error.message)) : error;
  });

  // Not before: a broker may wait long for its cluster, and until it is ready a signal can simply end it.
  const interruption = session.interruption();
  const { address, httpAddress } = broker;
  const scheme = settings.tlsCert === undefined ? 'http' : 'https';
  const consoleHint = httpAddress ? `. The console is at ${scheme}://${httpAddress}/` : '';
  await output.report(
    { address, httpAddress },
    `ordermq is ready on ${address}, with its data in ${resolve(settings.dataDir!)}${consoleHint}`,
  );
  await Promise.race([broker.closed, whenAborted(interruption)]);
  await broker.close();
  const failure = await broker.closed;
  if (failure) throw new Error(`The broker stopped: ${messageOf(failure)}`, { cause: failure });
}
