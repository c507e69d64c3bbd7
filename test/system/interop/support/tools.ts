import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Commands } from './commands.ts';
import { compileJava } from './java.ts';
import { clientClassPath } from './maven.ts';

/** Starts one JVM that runs mqadmin 5.5.0, and the calls of rocketmq-dashboard. */
export async function startTools(nameServer: string) {
  const homeDir = await mkdtemp(join(tmpdir(), 'ordermq-tools-'));
  const driver = await compileJava('driver', await clientClassPath('5.5.0'));
  const classPath = await compileJava('tools', driver);
  const commands = await Commands.start({ classPath, mainClass: 'Tools', homeDir, nameServer });

  /** Gives what it printed, with single spaces between columns. It prints a failure too, and ends as if all was well. */
  async function unchecked(commandLine: string, until?: string): Promise<string> {
    const printed = await commands.call<string>('mqadmin', { args: commandLine.split(' '), until });
    return printed.replaceAll(/ +/g, ' ');
  }

  return {
    unchecked,
    async mqadmin(commandLine: string, until?: string): Promise<string> {
      const printed = await unchecked(commandLine, until);
      if (/Exception|usage: /.test(printed)) throw new Error(`mqadmin ${commandLine} failed:\n${printed}`);
      return printed;
    },
    subcommands: () => commands.call<string[]>('subcommands'),
    dashboard: (page: string, names: object) => commands.call<any>('dashboard', { page, ...names }),
    /** Paths are as the tools see them. */
    readFile: (path: string) => readFile(resolve(homeDir, path), 'utf8'),
    writeFile: (path: string, text: string) => writeFile(resolve(homeDir, path), text),
    async close() {
      await commands.child.kill();
      await rm(homeDir, { recursive: true, force: true });
    },
  };
}
