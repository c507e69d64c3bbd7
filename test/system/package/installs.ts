import { cp, mkdir, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { Child, outputOf } from '../../support/child.ts';
import { cached } from '../interop/support/cache.ts';

export const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));
export const toolPath = (name: string) => join(CHECKOUT, 'node_modules', '.bin', name);

/** `npm run` tells its children where the checkout is, and they would install there. */
export const ENVIRONMENT = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_(config_local_prefix|package_|lifecycle_)|ORDERMQ_|GIT_)/.test(name),
  ),
);

export function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  return outputOf(new Child(command, args, { cwd, env: ENVIRONMENT }));
}

/** As the README says: in a clone that has nothing installed. */
export async function pack(dir: string): Promise<string> {
  const clone = join(dir, 'clone');
  await repositoryIn(clone);
  const output = await run(clone, 'npm', 'pack', '--silent', '--pack-destination', dir);
  return join(dir, output.trim().split('\n').at(-1)!);
}

/** The checkout as it is now, committed or not, as a repository with nothing built. Gives its URL. */
export async function repositoryIn(dir: string): Promise<string> {
  const filter = (path: string) =>
    !['node_modules', '.git', '.cache', 'dist', 'data'].includes(basename(path));
  await cp(CHECKOUT, dir, { recursive: true, filter });
  const settings = ['user.name=test', 'user.email=test@localhost', 'commit.gpgsign=false'];
  for (const args of [['init'], ['add', '.'], ['commit', '--no-verify', '-m', 'Snapshot']])
    await run(
      dir,
      'git',
      ...settings.flatMap((setting) => ['-c', setting]),
      ...args,
      ...(args[0] === 'add' ? [] : ['-q']),
    );
  return `git+${pathToFileURL(dir).href}`;
}

/** Makes `dir` a project, and installs in it. */
export async function install(dir: string, ...args: string[]): Promise<void> {
  await mkdir(dir, { recursive: true });
  await writeFile(join(dir, 'package.json'), '{ "private": true }');
  await run(dir, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', '--engine-strict', ...args);
}

/** The path of a Node of this major version: the running one, else conda-forge's, else npm's. */
export async function nodeOf(major: number): Promise<string> {
  if (process.version.startsWith(`v${major}.`)) return process.execPath;
  const dir = await cached('node', [String(major)], async (dir) => {
    try {
      await run(
        dir,
        'micromamba',
        'create',
        '-qy',
        '-p',
        join(dir, 'node'),
        '-c',
        'conda-forge',
        `nodejs=${major}`,
      );
    } catch (condaError) {
      try {
        await install(join(dir, 'npm'), `node@${major}`);
        await cp(join(dir, 'npm', 'node_modules', 'node', 'bin', 'node'), join(dir, 'node', 'bin', 'node'));
      } catch (npmError) {
        const problem = `These tests need Node ${major}, and neither micromamba nor npm could install it`;
        throw new AggregateError([condaError, npmError], problem);
      }
    }
  });
  return join(dir, 'node', 'bin', 'node');
}
