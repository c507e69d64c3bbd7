import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { statfsSync } from 'node:fs';
import { localDisk } from '../../src/store/local-disk.ts';
import { temporaryFolder } from '../support/broker.ts';

const reported = vi.hoisted(() => ({ changes: {} }));
vi.mock('node:fs/promises', async (importOriginal) => {
  const real = await importOriginal<typeof import('node:fs/promises')>();
  return { ...real, statfs: async (path) => Object.assign(await real.statfs(path), reported.changes) };
});

const VIRTIOFS = { type: 0x65735546, bsize: 1_048_576, frsize: undefined };
const NFS = { ...VIRTIOFS, type: 0x6969 };

describe.runIf(process.platform === 'linux')('where the size of a transfer is not that of a block', () => {
  test.for([
    { when: 'Node tells the block size', changes: { ...VIRTIOFS, frsize: 512 }, blockBytes: 512 },
    { when: 'only the program stat does', changes: NFS },
    { when: 'nothing does, on virtiofs', changes: VIRTIOFS, path: '', blockBytes: 4096 },
    { when: 'nothing does, on NFS', changes: NFS, path: '', blockBytes: NFS.bsize },
  ])('the space is counted in blocks when $when', async ({ changes, path, blockBytes }) => {
    const directory = await temporaryFolder();
    reported.changes = { ...changes, blocks: 1000, bavail: 10 };
    if (path !== undefined) vi.stubEnv('PATH', path);
    onTestFinished(() => void vi.unstubAllEnvs());

    const unit = blockBytes ?? statfsSync(directory).bsize;
    expect(await localDisk.space(directory)).toEqual({ totalBytes: 1000 * unit, freeBytes: 10 * unit });
  });
});
