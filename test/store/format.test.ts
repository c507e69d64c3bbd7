import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { verifyDataFolder } from '../../src/broker.ts';
import { DataFolder } from '../../src/store/data-folder.ts';
import { localDisk } from '../../src/store/local-disk.ts';
import { temporaryFolder } from '../support/broker.ts';

async function folderWith(format: string) {
  const path = await temporaryFolder();
  writeFileSync(join(path, 'format.json'), format);
  return { path, formatNow: () => readFileSync(join(path, 'format.json'), 'utf8') };
}

test.for(['{"format":1,"logId":"a1"}\n', '{\n  "logId": "é1",\n  "format": 1\n}'])(
  'a folder of format 1 is marked 2 by opening it, and not by checking it: %j',
  async (format) => {
    const { path, formatNow } = await folderWith(format);
    await verifyDataFolder(path);
    expect(formatNow()).toBe(format);

    await (await DataFolder.open(localDisk, path)).close();
    expect(JSON.parse(formatNow())).toEqual({ ...JSON.parse(format), format: 2 });
  },
);

test.for([0, 1.5, '1', null])('a folder of format %j is damaged', async (format) => {
  const { path } = await folderWith(JSON.stringify({ format, logId: 'a' }));
  await expect(DataFolder.open(localDisk, path)).rejects.toMatchObject({ code: 'DATA_DAMAGED' });
});
