import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Child, outputOf } from '../../../support/child.ts';
import { cached } from './cache.ts';

/** The last release that wrote format 1. */
export const EARLIER_RELEASE = '8944320113127b00747b96d5c7f971f2e9cb212d';

const REPOSITORY = fileURLToPath(new URL('../../../..', import.meta.url));

/** The `dist` folder of a commit in this repository's history, built with the dependencies that it locked. */
export async function builtRelease(commit: string): Promise<string> {
  const dir = await cached('release', [commit], async (cwd) => {
    const run = (command: string, ...args: string[]) => outputOf(new Child(command, args, { cwd }));
    const archive = join(cwd, 'source.tar');
    await run('git', '-C', REPOSITORY, 'archive', '--output', archive, commit).catch((cause: unknown) => {
      const remedy = 'In a shallow clone, run "git fetch --unshallow"';
      throw new Error(`These tests need the commit ${commit} in the git history. ${remedy}.`, { cause });
    });
    await run('tar', '-xf', archive);
    await run('npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit');
    await run(process.execPath, 'scripts/build.js', '--installed');
  });
  return join(dir, 'dist');
}
