// Data that a release stored must open in every later one. These tests are never loosened: migrate instead.
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { verifyDataFolder } from '../../src/broker.ts';
import { FORMAT_VERSION } from '../../src/store/data-folder.ts';
import { logFiles } from '../broker/log-files.ts';
import { byKey } from '../consumer/ledger.ts';
import { temporaryFolder, testBroker } from '../support/broker.ts';
import { clientsOf } from '../support/clients.ts';

const pathOf = (name: string) => fileURLToPath(new URL(name, import.meta.url));
const SAMPLES = readdirSync(pathOf('.')).filter((name) => name.startsWith('format-'));

test('the sample of today’s format has every type of record', () => {
  const typesIn = (text: string, pattern: RegExp) =>
    new Set([...text.matchAll(pattern)].map(([, type]) => type));
  const log = logFiles(pathOf(`format-${FORMAT_VERSION}`), '.log').map((path) =>
    readFileSync(path, 'latin1'),
  );
  const declared = typesIn(readFileSync(pathOf('../../src/core/records.ts'), 'utf8'), /type: '(\w+)'/g);
  expect(declared.size).toBeGreaterThan(20);
  expect(typesIn(log.join(''), /"type":"(\w+)"/g)).toEqual(declared);
});

test.for(SAMPLES)('%s opens whole', async (sample) => {
  const dataDir = await temporaryFolder();
  cpSync(pathOf(sample), dataDir, { recursive: true });
  expect((await verifyDataFolder(dataDir)).damage).toEqual([]);
  const broker = await testBroker({ dataDir, retentionMs: Number.MAX_SAFE_INTEGER });
  const { admin, consume, progress } = clientsOf(broker.address);
  const billing = { group: 'billing', topic: 'orders', tags: 'paid' };
  const ledger = { topic: '支付 ledger', ordering: 'queue' } as const;

  expect((await admin.listGroups()).map(({ name }) => name).sort()).toEqual([
    'audit',
    'billing',
    'crashed',
    'stuck',
  ]);
  expect(await admin.describeTopic(ledger.topic)).toMatchObject({
    keyProperty: 'KEYS',
    resize: { fromQueues: 2, toQueues: 3 },
  });
  const [fromJava] = await admin.findMessages({ topic: 'stock', key: 'order-17' });
  expect([fromJava!.body.toString(), fromJava!.tag]).toEqual(['from Java', 'paid']);
  expect(await progress('billing')).toMatchObject({
    filtered: 1,
    filteredTags: [{ tag: 'noise', count: 1 }],
  });
  const parked = { state: 'parked', attempts: 1, lastError: 'No such account' };
  expect(await admin.explainKey({ ...billing, key: 'A' })).toMatchObject({ ...parked, waiting: 1 });
  expect(await admin.explainKey({ ...ledger, group: 'stuck', key: 'E' })).toMatchObject(parked);

  const billed = await consume(billing);
  await admin.retryKey({ ...billing, key: 'A' });
  await expect.poll(() => byKey(billed.bodies).A).toEqual(['A2', 'A3']);
  // The delayed message is due a year after the sample was written.
  await expect
    .poll(async () => (await admin.describeTopic('orders')).delayed + (byKey(billed.bodies).D?.length ?? 0))
    .toBe(1);

  const audited = await consume({ ...ledger, group: 'audit' });
  await admin.redriveDeadLetters({ group: 'audit' });
  await expect.poll(() => audited.bodies).toEqual(['F1']);
  const all = await consume({ ...ledger, group: 'crashed' });
  await expect.poll(() => byKey(all.bodies)).toEqual({ E: ['E1', 'E2', 'E3'], F: ['F1', 'F2'], G: ['G1'] });
});
