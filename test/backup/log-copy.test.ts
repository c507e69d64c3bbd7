import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { expect, test } from 'vitest';
import { LogCopy } from '../../src/backup/log-copy.ts';
import { localDisk } from '../../src/store/local-disk.ts';
import { temporaryFolder } from '../support/broker.ts';
import { logFiles } from '../support/log-files.ts';

type Files = Record<string, string>;

/** A log whose files, by `start-generation`, are what `filesAt` says after so many reads. */
async function copyOf(filesAt: (reads: number) => Files, disk = localDisk) {
  const sent: string[] = [];
  let reads = 0;
  const source = {
    list: async () => ({
      format: 2,
      logId: 'log',
      tenure: 'first',
      end: 0,
      files: Object.entries(filesAt(reads)).map(([name, text]) => {
        const [start, generation] = name.split('-').map(Number);
        return { start, generation, sizeBytes: text.length };
      }),
    }),
    async read({ start, generation, fileOffset, lengthBytes }) {
      const text = filesAt(++reads)[`${start}-${generation}`]?.slice(fileOffset, fileOffset + lengthBytes);
      if (text) sent.push(text);
      return text ? Buffer.from(text) : undefined;
    },
  };
  const path = await temporaryFolder();
  await new LogCopy(disk, path, source, () => {}).run();
  const files = logFiles(path, '').map((file) => [
    basename(file, '.log').slice(19),
    readFileSync(file, 'utf8'),
  ]);
  return { files: Object.fromEntries(files), sent };
}

test('ends as the listing that it finished, and fetches nothing twice', async () => {
  const before = { '1-0': 'one', '2-0': 'two', '3-0': 'three', '4-0': 'fo' };
  const after = { '2-0': 'two', '3-1': 'th', '4-0': 'four' };
  expect(await copyOf((reads) => (reads < 3 ? before : after))).toEqual({
    files: after,
    sent: ['one', 'two', 'th', 'four'],
  });
});

test('outlasts a long purge, and gives up on retention that is always ahead', async () => {
  const range = (from, to) =>
    Object.fromEntries(Array.from({ length: to - from }, (_, n) => [`${from + n}-0`, 'x']));
  const purged = await copyOf((reads) => range(Math.min(reads, 99), 100));
  expect(Object.keys(purged.files)).toHaveLength(1);
  await expect(copyOf((reads) => range(reads, reads + 5))).rejects.toThrow('faster than the backup can copy');
});

test('does not begin to fill a disk that is too small', async () => {
  const disk = { ...localDisk, space: async () => ({ freeBytes: 4, totalBytes: 100 }) };
  await expect(copyOf(() => ({ '1-0': 'large' }), disk)).rejects.toMatchObject({ code: 'DISK_FULL' });
});
