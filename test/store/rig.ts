import { onTestFinished } from 'vitest';
import { MIB } from '../../src/model/limits.ts';
import { BatchBuilder } from '../../src/store/batch-builder.ts';
import { DataFolder } from '../../src/store/data-folder.ts';
import type { DiskFile, FileMode } from '../../src/store/disk.ts';
import { localDisk } from '../../src/store/local-disk.ts';
import { Store } from '../../src/store/store.ts';
import { temporaryFolder } from '../support/broker.ts';

export const TOPIC_ID = 1;

/** A store on the real disk, whose files pass through `wrap`. It is closed after the test. */
export async function openStore(wrap: (file: DiskFile, mode: FileMode) => DiskFile, segmentBytes = 64 * MIB) {
  const open = async (name, mode) => wrap(await localDisk.open(name, mode), mode);
  const folder = await DataFolder.open({ ...localDisk, open }, await temporaryFolder());
  const store = await Store.open(folder, { flush: 'sync', segmentBytes, reporter: console });
  onTestFinished(() => store.close().then(folder.close));
  return store;
}

export function firstBatch(bodyBytes: number, messages = 1) {
  const builder = new BatchBuilder(0, 0);
  const content = {
    body: Buffer.alloc(bodyBytes, 'body'),
    properties: Buffer.from('__SHARDINGKEY\u0001A'),
    userFlag: 0,
    systemFlags: 0,
    bornAtMs: 1,
    bornHost: Buffer.alloc(8),
    reconsumeCount: 0,
  };
  for (let offset = 0; offset < messages; offset++)
    builder.addMessage(TOPIC_ID, content, { topicName: Buffer.from('t'), queueId: 0, offset, storedAtMs: 1 });
  return builder.seal(0);
}
