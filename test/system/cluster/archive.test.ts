import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Archive } from '../../../src/jetstream/archive.ts';
import { wholeOf } from '../../../src/jetstream/base.ts';
import { Nats } from '../../../src/jetstream/nats.ts';
import { Registry } from '../../../src/jetstream/registry.ts';
import { restoreLog } from '../../../src/jetstream/restore.ts';
import { DataFolder } from '../../../src/store/data-folder.ts';
import { localDisk } from '../../../src/store/local-disk.ts';
import { Store } from '../../../src/store/store.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { logFiles } from '../../support/log-files.ts';
import { startNats } from './support/nats.ts';
import { clientsOf } from './support/rig.ts';

async function storedLog(segmentBytes: number, messages: number, bodyBytes: number) {
  const broker = await testBroker({ segmentBytes });
  const { producer } = clientsOf(broker);
  for (let count = 0; count < messages; count++)
    await producer.send({ topic: 'orders', body: 'x'.repeat(bodyBytes) });
  await broker.close();
  const folder = await DataFolder.open(localDisk, broker.dataDir);
  onTestFinished(folder.close);
  const store = await Store.open(folder, { flush: 'sync', segmentBytes, reporter: console });
  await store.close();
  return { folder, parts: store.sealedSegments.map(wholeOf) };
}

async function archiveOn(urls: string[]) {
  const nats = await Nats.connect({ nats: urls, natsReplicas: 1 });
  onTestFinished(() => nats.connection.close());
  const registry = await Registry.open(nats);
  const archive = new Archive(nats, registry, 'a');
  await archive.ensure();
  return { nats, registry, archive };
}

test('tries that fail leave no extra copies in NATS', async () => {
  const segmentBytes = 65_536;
  const { folder, parts } = await storedLog(segmentBytes, 20, 10_000);
  await using servers = await startNats(1, { max_payload: 16_384 });
  const { nats, registry, archive } = await archiveOn(servers.urls);
  const save = () => archive.save(folder, parts, undefined, new AbortController().signal);

  const { streams } = nats.manager;
  await streams.update('ordermq-base-a', { max_bytes: 1.5 * segmentBytes });
  await expect(save()).rejects.toThrow(/store a segment/);
  await streams.update('ordermq-base-a', { max_bytes: -1 });
  vi.spyOn(registry, 'replace').mockRejectedValueOnce(new Error('timeout'));
  await expect(save()).rejects.toThrow('timeout');
  await save();
  expect(archive.current!.value.files).toMatchObject(parts);
  expect((await streams.info('ordermq-base-a')).state.num_subjects).toBe(parts.length);
});

test('a base with more files than one NATS message can list is saved, fetched and cleared away', async () => {
  const { folder, parts } = await storedLog(4096, 200, 4200);
  await using servers = await startNats(1, { max_payload: 8192 });
  const { nats, registry, archive } = await archiveOn(servers.urls);
  const { signal } = new AbortController();
  const subjectCount = async () => (await nats.manager.streams.info('ordermq-base-a')).state.num_subjects;
  expect(JSON.stringify(parts).length).toBeGreaterThan(8192);

  vi.spyOn(registry, 'replace').mockRejectedValueOnce(new Error('timeout'));
  await expect(archive.save(folder, parts, undefined, signal)).rejects.toThrow('timeout');
  await archive.save(folder, parts, undefined, signal);
  expect(await subjectCount()).toBe(parts.length + 1);
  await archive.save(folder, parts.slice(1), archive.current, signal);
  await archive.deleteUnlisted(archive.current!, signal);
  expect(await subjectCount()).toBe(parts.length);

  const copy = await DataFolder.open(localDisk, await temporaryFolder(), folder.logId);
  onTestFinished(copy.close);
  await restoreLog(copy, new Archive(nats, registry, 'a'), archive.current!.value, signal);
  const contentsOf = ({ path }: DataFolder) =>
    logFiles(path, '.log').map((file) => readFileSync(file, 'base64'));
  expect(contentsOf(copy)).toEqual(contentsOf(folder).slice(1, parts.length));

  await archive.save(folder, parts.slice(-2), archive.current, signal);
  await archive.deleteUnlisted(archive.current!, signal);
  expect(await subjectCount()).toBe(2);
});
