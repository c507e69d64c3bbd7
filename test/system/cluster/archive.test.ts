import { expect, onTestFinished, test, vi } from 'vitest';
import { Archive } from '../../../src/jetstream/archive.ts';
import { wholeOf } from '../../../src/jetstream/base.ts';
import { Nats } from '../../../src/jetstream/nats.ts';
import { Registry } from '../../../src/jetstream/registry.ts';
import { DataFolder } from '../../../src/store/data-folder.ts';
import { localDisk } from '../../../src/store/local-disk.ts';
import { Store } from '../../../src/store/store.ts';
import { testBroker } from '../../support/broker.ts';
import { startNats } from './support/nats.ts';
import { clientsOf } from './support/rig.ts';

test('tries that fail leave no extra copies in NATS', async () => {
  const segmentBytes = 65_536;
  const broker = await testBroker({ segmentBytes });
  const { producer } = clientsOf(broker);
  for (let count = 0; count < 20; count++) await producer.send({ topic: 'orders', body: 'x'.repeat(10_000) });
  await broker.close();
  const folder = await DataFolder.open(localDisk, broker.dataDir);
  onTestFinished(folder.close);
  const store = await Store.open(folder, { flush: 'sync', segmentBytes, reporter: console });
  await store.close();
  const parts = store.sealedSegments.map(wholeOf);

  await using servers = await startNats(1, { max_payload: 16_384 });
  const nats = await Nats.connect({ nats: servers.urls, natsReplicas: 1 });
  onTestFinished(() => nats.connection.close());
  const registry = await Registry.open(nats);
  const archive = new Archive(nats, registry, 'a');
  await archive.ensure();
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
