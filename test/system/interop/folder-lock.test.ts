import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/broker.ts';
import { CLI } from '../../support/broker-process.ts';
import { Child } from '../../support/child.ts';
import { builtRelease, EARLIER_RELEASE } from './support/release.ts';

/** Loaders of native code take a system for Alpine if it has this file. */
const AS_ON_ALPINE = `
  import fs from 'node:fs';
  const { existsSync } = fs;
  fs.existsSync = (path) => path === '/etc/alpine-release' || existsSync(path);`;
const ON_ALPINE = ['--import', `data:text/javascript,${encodeURIComponent(AS_ON_ALPINE)}`, CLI];

const serve = (command: string[], dataDir: string) =>
  new Child(process.execPath, [...command, 'serve', '--data', dataDir, '--port', '0', '--http-port', '0']);
const isReady = (broker: Child) => broker.waitForLine(/is ready/);

test('on Alpine a broker starts, and holds its folder until it is killed', async () => {
  const dataDir = await temporaryFolder();
  await using first = serve(ON_ALPINE, dataDir);
  await isReady(first);
  await using second = serve(ON_ALPINE, dataDir);
  await expect(isReady(second)).rejects.toThrow('Another broker is using the data folder');

  await first.kill();
  await using third = serve(ON_ALPINE, dataDir);
  await isReady(third);
});

test('a folder that the earlier release is using is refused, and keeps its format', async () => {
  const dataDir = await temporaryFolder();
  const earlier = [join(await builtRelease(EARLIER_RELEASE), 'cli/main.js')];
  await using first = serve(earlier, dataDir);
  await isReady(first);
  await using second = serve([CLI], dataDir);
  await expect(isReady(second)).rejects.toThrow('Another broker is using the data folder');

  await first.kill();
  await using again = serve(earlier, dataDir);
  await isReady(again);
});
