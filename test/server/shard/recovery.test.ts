import {
  appendFileSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { stored } from '../../client/producer/stored.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, interleaved, named } from '../../support/ledger.ts';
import { damage, flipBit, logFiles, sendPadded } from '../../support/log-files.ts';

const NAMES = interleaved(['A', 'B'], 1, 50);

/** A stopped broker with several sealed segments, and ten more messages in the last. */
async function stoppedBroker() {
  const broker = await testBroker({ segmentBytes: 16_384, logLevel: 'silent' });
  const clients = clientsOf(broker.address);
  await clients.admin.createTopic('orders', { queues: 1 });
  await sendPadded(clients.producer, NAMES.slice(0, 90));
  await broker.restart({ segmentBytes: 1 << 20 });
  await sendPadded(clients.producer, NAMES.slice(90));
  await broker.close();
  const storedNames = async () => (await stored(broker.address, 'orders')).map(({ text }) => text.trimEnd());
  return { broker, dataDir: broker.dataDir, storedNames, ...clients };
}

const contentsOf = (dataDir: string) => logFiles(dataDir, '.log').map((path) => readFileSync(path, 'base64'));

describe('an index is rebuilt', () => {
  test.for<[string, (path: string) => void]>([
    ['when it is deleted', (path) => rmSync(path)],
    ['when it is emptied', (path) => truncateSync(path)],
    ['when it is cut short', (path) => truncateSync(path, statSync(path).size - 40)],
    ['when a bit flips in its summary', (path) => flipBit(path, 20)],
    ['when a bit flips in its rows', (path) => flipBit(path, statSync(path).size >> 1)],
  ])('%s', async ([, harm]) => {
    const { broker, dataDir, storedNames } = await stoppedBroker();
    const indexes = logFiles(dataDir, '.index');
    const sound = indexes.map((path) => readFileSync(path));
    expect(indexes.length).toBeGreaterThan(3);
    indexes.forEach(harm);

    await broker.restart();
    expect(await storedNames()).toEqual(NAMES);
    await broker.close();
    expect(indexes.map((path) => readFileSync(path))).toEqual(sound);
  });
});

describe('a crash', () => {
  /** What the next segment's file would be called. */
  const nextSegment = (dataDir: string) => {
    const last = logFiles(dataDir, '.log').at(-1)!;
    const end = Number(/(\d{20})-0\.log$/.exec(last)![1]) + statSync(last).size;
    return join(dataDir, 'log', `${String(end).padStart(20, '0')}-0.log`);
  };

  test.for<[string, Buffer]>([
    ['an empty segment', Buffer.alloc(0)],
    ['a preallocated segment', Buffer.alloc(4096)],
    ['half of a first batch', Buffer.from('OMQB and no more')],
  ])('during a roll, leaving %s, loses nothing', async ([, bytes]) => {
    const { broker, dataDir, storedNames, producer } = await stoppedBroker();
    writeFileSync(nextSegment(dataDir), bytes);
    writeFileSync(`${logFiles(dataDir, '.index')[0]}.tmp`, 'half an index');

    await broker.restart();
    await sendPadded(producer, ['A51']);
    expect(await storedNames()).toEqual([...NAMES, 'A51']);
    expect(logFiles(dataDir, '').filter((path) => path.endsWith('.tmp'))).toEqual([]);
  });

  test('that tears the last write has it set aside', async () => {
    const { broker, dataDir, storedNames } = await stoppedBroker();
    appendFileSync(
      logFiles(dataDir, '.log').at(-1)!,
      Buffer.concat([Buffer.from('torn bytes'), Buffer.alloc(999)]),
    );

    await broker.restart();
    expect(await storedNames()).toEqual(NAMES);
    const setAside = readdirSync(dataDir).filter((name) => name.startsWith('torn-'));
    expect(setAside.map((name) => readFileSync(join(dataDir, name), 'utf8'))).toEqual(['torn bytes']);
  });
});

describe('damage', () => {
  test.for(['A47', 'B50'])(
    'to %s, in the part that a start reads, is refused with its place',
    async (name) => {
      const { broker, dataDir } = await stoppedBroker();
      const path = damage(dataDir, name);
      const before = contentsOf(dataDir);

      const message = expect.stringMatching(new RegExp(`${path}, at byte \\d+ \\(position \\d+\\)`));
      await expect(broker.restart()).rejects.toMatchObject({ code: 'DATA_DAMAGED', message });
      expect(contentsOf(dataDir)).toEqual(before);
    },
  );

  test('further back stops a pull at that message, and names its place', async () => {
    const { broker, dataDir, puller } = await stoppedBroker();
    const path = damage(dataDir, 'A5');
    await broker.restart();

    const consumer = puller('audit');
    const [queue] = await consumer.queues('orders');
    const { messages, nextOffset } = await consumer.pull(queue!, 0, { maxMessages: 100 });
    expect(messages.map(({ body }) => body.toString().trimEnd())).toEqual(NAMES.slice(0, 8));
    const message = expect.stringContaining(path);
    await expect(consumer.pull(queue!, nextOffset)).rejects.toMatchObject({ code: 'DATA_DAMAGED', message });
  });

  test.for(['*', 'paid'])(
    'further back parks a locked queue with the tags %s, until an operator skips the message',
    async (tags) => {
      const broker = await testBroker({ segmentBytes: 16_384, logLevel: 'silent' });
      const { admin, producer, consume } = clientsOf(broker.address);
      await admin.createTopic('orders', { queues: 1 });
      for (const name of ['B1', 'A1', 'A2']) {
        const [key, tag] = name === 'B1' ? ['B', 'created'] : ['A', 'paid'];
        await producer.send({ topic: 'orders', key, tag, body: name.padEnd(1024) });
      }
      await sendPadded(producer, named('C', 1, 50), 'other');
      await broker.close();
      const path = damage(broker.dataDir, 'A1');
      await broker.restart();

      const lane = { group: 'billing', topic: 'orders', key: 'A' };
      const { bodies } = await consume({ group: 'billing', topic: 'orders', ordering: 'queue', tags });
      await expect
        .poll(() => admin.explainKey(lane))
        .toMatchObject({ state: 'parked', lastError: expect.stringContaining(path) });
      await admin.skipKey({ ...lane, position: (await admin.explainKey(lane)).head!.position });
      await expect.poll(() => byKey(bodies).A).toEqual(['A2']);
    },
  );

  test('further back parks that key alone, until an operator skips the message', async () => {
    const { broker, dataDir, admin, consume } = await stoppedBroker();
    const path = damage(dataDir, 'A5');
    await broker.restart();

    const lane = { group: 'billing', topic: 'orders', key: 'A' };
    const { bodies } = await consume({ group: 'billing', topic: 'orders' });
    await expect
      .poll(() => admin.explainKey(lane))
      .toMatchObject({ state: 'parked', lastError: expect.stringContaining(path) });
    await expect.poll(() => byKey(bodies)).toEqual({ A: named('A', 1, 4), B: named('B', 1, 50) });

    await admin.skipKey({ ...lane, position: (await admin.explainKey(lane)).head!.position });
    await expect.poll(() => byKey(bodies).A).toEqual([...named('A', 1, 4), ...named('A', 6, 50)]);
  });

  test.for([0, 2])('that takes the whole of segment %i is refused, naming the file', async (index) => {
    const { broker, dataDir } = await stoppedBroker();
    const path = logFiles(dataDir, '.log')[index]!;
    rmSync(path);
    await expect(broker.restart()).rejects.toMatchObject({
      code: 'DATA_DAMAGED',
      message: expect.stringContaining(path),
    });
  });

  test('that cuts a sealed segment short is refused', async () => {
    const { broker, dataDir } = await stoppedBroker();
    const path = logFiles(dataDir, '.log')[1]!;
    truncateSync(path, 5000);
    await expect(broker.restart()).rejects.toMatchObject({
      code: 'DATA_DAMAGED',
      message: expect.stringContaining(path),
    });
  });
});

describe('a data folder', () => {
  test('takes one broker at a time', async () => {
    const broker = await testBroker();
    const second = { dataDir: broker.dataDir, port: 0 };
    await expect(startBroker(second)).rejects.toMatchObject({ code: 'DATA_LOCKED' });
    await broker.close();
    await (await startBroker(second)).close();
  });

  test('of a newer format is refused untouched', async () => {
    const dataDir = await temporaryFolder();
    writeFileSync(join(dataDir, 'format.json'), '{"format":3,"logId":"x"}');
    await expect(startBroker({ dataDir, port: 0 })).rejects.toMatchObject({ code: 'DATA_FORMAT' });
    expect(readdirSync(dataDir)).toEqual(['format.json']);
  });

  test('that has lost its format file is not taken for a new one', async () => {
    const { broker, dataDir } = await stoppedBroker();
    rmSync(join(dataDir, 'format.json'));
    await expect(broker.restart()).rejects.toMatchObject({ code: 'DATA_DAMAGED' });
    expect(existsSync(join(dataDir, 'format.json'))).toBe(false);
  });

  test('is freed again when the port turns out to be taken', async () => {
    const port = Number((await testBroker()).address.split(':')[1]);
    const dataDir = await temporaryFolder();
    await expect(startBroker({ dataDir, port })).rejects.toMatchObject({ code: 'ADDRESS_IN_USE' });
    await (await startBroker({ dataDir, port: 0 })).close();
  });

  test('keeps a topic that is made again apart from its predecessor', async () => {
    const { broker, admin, producer, storedNames } = await stoppedBroker();
    await broker.restart();
    await admin.deleteTopic('orders');
    await sendPadded(producer, ['C1']);
    await broker.restart();
    expect(await storedNames()).toEqual(['C1']);
  });
});

test('messages of any size are read back across the blocks of a segment file', async () => {
  const broker = await testBroker();
  const sizes = Array.from({ length: 120 }, (_, index) => 1 + ((index * index * 7919) % 60_000));
  const bodies = sizes.map((size, index) => String(index % 10).repeat(size));
  const { producer } = clientsOf(broker.address);
  await Promise.all(bodies.map((body) => producer.send({ topic: 'orders', key: 'A', body })));
  await broker.restart();
  for (const _ of ['from the disk', 'from the cache']) {
    const texts = (await stored(broker.address, 'orders')).map(({ text }) => text);
    expect(texts.length === bodies.length && texts.every((text, index) => text === bodies[index])).toBe(true);
  }
});
