import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Commands } from './commands.ts';
import { compileJava } from './java.ts';
import { clientClassPath, type ClientVersion } from './maven.ts';

/** Of `serve`: it checks back at once, and never gives up within a test. */
export const QUICK_CHECKS = [
  '--transaction-first-check=200ms',
  '--transaction-check-interval=200ms',
  '--transaction-checks=1000',
];

const decisionOn = (body: string) => (body.startsWith('commit') ? 'COMMIT_MESSAGE' : 'ROLLBACK_MESSAGE');

/** For each occasion, a body that is to be committed and one that is to be rolled back. */
export const bodiesFor = (...occasions: string[]): string[] =>
  occasions.flatMap((occasion) => [`commit ${occasion}`, `roll back ${occasion}`]);

/** The application's database: a check is answered with "unknown" until its transaction is recorded there. */
export async function record(ledgerDir: string, bodies: string[]): Promise<void> {
  for (const body of bodies) await writeFile(join(ledgerDir, body), decisionOn(body));
}

/** A JVM with one stock `TransactionMQProducer`. All such are of one group, and decide as a body says. */
export async function startTransactor(options: {
  version: ClientVersion;
  nameServer: string;
  topic: string;
  ledgerDir: string;
}) {
  const { version, nameServer, topic, ledgerDir } = options;
  const driver = await compileJava('driver', await clientClassPath(version));
  const classPath = await compileJava('transactions', driver);
  const commands = await Commands.start({ classPath, mainClass: 'Ledger', nameServer });
  await commands.call('start', { topic, ledgerDir });
  const kill = () => commands.child.kill();
  return {
    /** Sends the half messages, and leaves their local transactions running. */
    async begin(bodies: string[]) {
      for (const body of bodies) await commands.call('begin', { topic, body });
    },
    /** Ends those, whereupon the client sends each decision once, without waiting for a reply. */
    async end(bodies: string[]) {
      for (const body of bodies) await commands.call('end', { body, decision: decisionOn(body) });
    },
    /** SIGKILL. */
    kill,
    [Symbol.asyncDispose]: kill,
  };
}
