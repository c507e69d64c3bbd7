import { createHash } from 'node:crypto';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { withFile } from '../../../../src/store/disk.ts';
import { localDisk } from '../../../../src/store/local-disk.ts';
import { parseSegmentName, readBatches } from '../../../../src/store/segment-file.ts';

export async function segmentsIn(dataDir: string) {
  const directory = join(dataDir, 'log');
  return (await readdir(directory)).sort().flatMap((name) => parseSegmentName(directory, name) ?? []);
}

/** The broker may be running. */
export async function endOfLog(dataDir: string): Promise<number> {
  const { path, start } = (await segmentsIn(dataDir)).at(-1)!;
  return withFile(localDisk, path, 'read', async (file) => {
    let end = start;
    for await (const batch of readBatches(file, start)) end += batch.length;
    return end;
  });
}

/** Each segment's name, size and digest, up to `position`. The broker may be running. */
export async function fingerprint(dataDir: string, position: number): Promise<string[]> {
  const lines: string[] = [];
  for (const { path, start, generation } of await segmentsIn(dataDir)) {
    if (start >= position) break;
    const hash = createHash('sha256');
    let sizeBytes = 0;
    await withFile(localDisk, path, 'read', async (file) => {
      for await (const batch of readBatches(file, start)) {
        if (start + sizeBytes >= position) break;
        hash.update(batch);
        sizeBytes += batch.length;
      }
    });
    lines.push(`${start}-${generation}: ${sizeBytes} bytes, ${hash.digest('hex')}`);
  }
  return lines;
}
