import { expect, test } from 'vitest';
import { filterOf } from '../../../src/model/message-filter.ts';
import { MIB } from '../../../src/model/limits.ts';
import { encodeRecord } from '../../../src/protocol/message/message-record.ts';
import { judgeFirst, judgeInSteps, judgePage } from '../../../src/server/shard/page-reader.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, named } from '../../support/ledger.ts';
import { damage, sendPadded } from '../../support/log-files.ts';
import { ORDERINGS } from '../../support/stage.ts';

/** A log of messages with bodies of these sizes, which notes what is read. `during` runs within each read. */
function logOf(bodySizes: number[], during = () => {}) {
  const [bornHost, storeHost] = [Buffer.alloc(8), Buffer.alloc(8)];
  const rest = {
    topic: 't',
    queueId: 0,
    userFlag: 0,
    systemFlags: 0,
    bornAtMs: 0,
    storedAtMs: 0,
    reconsumeCount: 0,
  };
  const records = bodySizes.map((size, position) => {
    const [body, properties] = [Buffer.alloc(size), { n: String(position) }];
    return encodeRecord({ ...rest, bornHost, storeHost, offset: position, position, body, properties });
  });
  const entries = records.map(({ length }, position) => ({ position, sizeBytes: length }));
  const reads = [];
  const read = async (refs) => {
    reads.push(refs.map(({ position }) => position));
    during();
    return { bytes: Buffer.concat(refs.map(({ position }) => records[position])), unreadable: new Map() };
  };
  return { store: { reader: { read } }, entries, reads };
}

const ALWAYS = { needsProperties: () => true };
const numbersOf = (entries) => entries.map(({ properties }) => properties?.n);

test('without a filter that needs properties, nothing is read or copied', async () => {
  const { store, entries, reads } = logOf([1, 1]);
  expect(await judgeFirst(store, entries, { needsProperties: () => false }, (first) => first)).toBe(entries);
  expect(reads).toEqual([]);
});

test('a step reads up to 1 MiB, or one message that is larger', async () => {
  const { store, entries, reads } = logOf([0.4, 0.4, 0.4, 4, 0.1].map((size) => Math.round(size * MIB)));
  const steps = [];
  for await (const step of judgeInSteps(store, entries, ALWAYS, numbersOf)) steps.push(step);
  expect(steps).toEqual([['0', '1'], ['2'], ['3'], ['4']]);
  expect(reads).toEqual([[0, 1], [2], [3], [4]]);

  const page = await judgePage(store, { from: 0, next: 9, entries }, ALWAYS, (judged) => judged);
  expect(page).toMatchObject({ from: 0, next: 2, entries: { length: 2 } });
});

test('an entry that comes to be judged during the read is not handed over without its properties', async () => {
  let firstJudged = 2;
  const { store, entries, reads } = logOf([1, 1, 1], () => (firstJudged = 0));
  const demand = { ...ALWAYS, isJudged: ({ position }) => position >= firstJudged };
  expect(await judgeFirst(store, entries, demand, numbersOf)).toEqual(['0', '1', '2']);
  expect(reads).toEqual([[2], [0, 1]]);
});

test('a filter will not judge a message whose properties were not loaded', () => {
  expect(() => filterOf({ filter: 'n IS NULL' }).matches({ tag: undefined })).toThrow(
    'without its properties',
  );
});

test.for(ORDERINGS)(
  'by %s, a damaged message is reported, and not taken for filtered out',
  async (ordering) => {
    const broker = await testBroker({ segmentBytes: 16_384, logLevel: 'silent' });
    const { admin, producer, consume } = clientsOf(broker.address);
    await admin.createTopic('orders', { queues: 1 });
    for (const [name, region] of Object.entries({ A1: 'eu', A2: 'us', A3: 'eu', A4: 'eu' }))
      await producer.send({ topic: 'orders', key: 'A', properties: { region }, body: name.padEnd(1024) });
    await sendPadded(producer, named('C', 1, 50), 'other');
    await broker.close();
    const path = damage(broker.dataDir, 'A3');
    await broker.restart();

    const lane = { group: 'billing', topic: 'orders', key: 'A' };
    const { bodies } = await consume({
      group: 'billing',
      topic: 'orders',
      ordering,
      filter: "region = 'eu'",
    });
    await expect
      .poll(() => admin.explainKey(lane))
      .toMatchObject({ state: 'parked', waiting: 1, lastError: expect.stringContaining(path) });
    expect(byKey(bodies)).toEqual({ A: ['A1'] });

    await admin.skipKey({ ...lane, position: (await admin.explainKey(lane)).head!.position });
    await expect.poll(() => byKey(bodies)).toEqual({ A: ['A1', 'A4'] });
    expect((await admin.describeGroup('billing')).topics).toMatchObject([{ filtered: 1, skipped: 1 }]);
  },
);

test('what retention drops counts as expired only if the filter wants it', async () => {
  const broker = await testBroker({ segmentBytes: 16_384, logLevel: 'silent' });
  const { admin, producer, consume, progress } = clientsOf(broker.address);
  const billing = { group: 'billing', topic: 'orders', filter: "region = 'eu'" };
  await admin.createTopic('orders', { queues: 1 });
  await (await consume(billing)).close();
  for (const [at, name] of named('A', 1, 90).entries()) {
    const properties = { region: at % 3 ? 'us' : 'eu' };
    await producer.send({ topic: 'orders', key: 'A', properties, body: name.padEnd(1024) });
  }
  await broker.restart({ retentionBytes: 65_536, dropUnfinished: true });
  await expect.poll(async () => (await progress('billing')).expired).toBeGreaterThan(5);

  await broker.restart({ dropUnfinished: false });
  const { bodies } = await consume(billing);
  await expect.poll(async () => (await progress('billing')).lag).toBe(0);
  const wanted = named('A', 1, 90).filter((_, at) => at % 3 === 0);
  expect(bodies).toEqual(wanted.slice((await progress('billing')).expired));
});
