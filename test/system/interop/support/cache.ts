import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, open, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { tryLock } from 'fs-native-extensions';

const CACHE_DIR = fileURLToPath(new URL('../../../../.cache/interop', import.meta.url));

/**
 * The folder that `build` fills, made once for each distinct `inputs`.
 *
 * Builds of one `kind` take turns, across test files too: Maven's local repository does not bear two writers.
 */
export async function cached(
  kind: string,
  inputs: string[],
  build: (dir: string) => Promise<unknown>,
): Promise<string> {
  const digest = createHash('sha256').update(JSON.stringify(inputs)).digest('hex').slice(0, 16);
  const dir = join(CACHE_DIR, `${kind}-${digest}`);
  const completeMarker = join(dir, '.complete');
  if (existsSync(completeMarker)) return dir;

  await mkdir(CACHE_DIR, { recursive: true });
  const lock = await open(join(CACHE_DIR, `${kind}.lock`), 'a+');
  try {
    while (!tryLock(lock.fd)) await sleep(100);
    if (!existsSync(completeMarker)) {
      await rm(dir, { recursive: true, force: true });
      await mkdir(dir);
      await build(dir);
      await writeFile(completeMarker, '');
    }
    return dir;
  } finally {
    await lock.close();
  }
}

/** The files directly in a folder, and their text, to be the inputs of a build. */
export async function sourcesIn(dir: string): Promise<{ paths: string[]; texts: string[] }> {
  const paths = (await readdir(dir)).sort().map((name) => join(dir, name));
  return { paths, texts: await Promise.all(paths.map((path) => readFile(path, 'utf8'))) };
}
