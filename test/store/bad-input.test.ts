import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BATCH_HEADER_BYTES, readBatchHeader, replayBatch, sealBatch } from '../../src/store/batch.ts';
import { BatchBuilder } from '../../src/store/batch-builder.ts';
import { readIndex, readSummary, writeIndexFile } from '../../src/store/index-file.ts';
import { localDisk } from '../../src/store/local-disk.ts';
import { readBatches, SegmentContents, segmentName } from '../../src/store/segment-file.ts';
import { temporaryFolder } from '../support/broker.ts';
import { seeded } from '../support/seeded.ts';

function sampleBatch(position) {
  const builder = new BatchBuilder(position, 0);
  for (const offset of [0, 1]) {
    const properties = Buffer.from(`__SHARDINGKEY\u0001key-${offset}`);
    const content = {
      body: Buffer.from('body'),
      properties,
      userFlag: 0,
      systemFlags: 0,
      bornAtMs: 1,
      bornHost: Buffer.alloc(8),
      reconsumeCount: 0,
    };
    builder.addMessage(1, content, { topicName: Buffer.from('t'), queueId: 0, offset, storedAtMs: 1 });
    builder.addState({ type: 'producerGone', id: 'p' });
  }
  return builder.seal(0);
}

/** Overwrites a few places, mostly with what would make a bad length, and may cut off the end. */
const damages = fc.record({
  writes: fc.array(
    fc.tuple(fc.nat(), fc.constantFrom('00000000', 'ffffffff', '00000008', '7f', '01', '00')),
    { maxLength: 3 },
  ),
  cut: fc.option(fc.nat(), { freq: 2 }),
});

function damaged(bytes, { writes, cut }) {
  const copy = Buffer.from(bytes);
  for (const [at, hex] of writes) copy.write(hex, at % copy.length, 'hex');
  return copy.subarray(0, cut === null ? undefined : cut % copy.length);
}

async function batchesIn(bytes: Buffer) {
  const file = {
    size: async () => bytes.length,
    read: async (target, at) => bytes.copy(target, 0, Math.min(at, bytes.length)),
  };
  const batches: Buffer[] = [];
  for await (const batch of readBatches(file as never, 0)) batches.push(batch);
  return batches;
}

test('a damaged segment yields exactly the batches before the damage', async () => {
  const first = sampleBatch(0);
  const batches = [first, sampleBatch(first.length), sampleBatch(2 * first.length)];
  const whole = Buffer.concat(batches);
  const property = fc.asyncProperty(damages, async (damage) => {
    const bytes = damaged(whole, damage);
    const firstBad = whole.findIndex((byte, at) => bytes[at] !== byte);
    const soundBytes = firstBad < 0 ? whole.length : firstBad - (firstBad % first.length);
    expect(Buffer.concat(await batchesIn(bytes)).equals(whole.subarray(0, soundBytes))).toBe(true);
  });
  await fc.assert(property, seeded(500));
});

test('a batch whose checksum is right and whose records are not is refused, or safe to walk', async () => {
  const batch = sampleBatch(0);
  let refusedCount = 0;
  const property = fc.asyncProperty(damages, async (damage) => {
    const records = damaged(batch.subarray(BATCH_HEADER_BYTES), damage);
    const bytes = Buffer.concat([batch.subarray(0, BATCH_HEADER_BYTES), records]);
    sealBatch(bytes, readBatchHeader(batch));
    if ((await batchesIn(bytes)).length === 0) {
      refusedCount++;
      return;
    }
    new SegmentContents(segmentName('', 0, 0)).add(bytes);
    try {
      replayBatch(bytes, { replayMessage() {}, replayState() {} });
    } catch (error) {
      expect(error).toMatchObject({ code: 'DATA_DAMAGED' });
    }
  });
  await fc.assert(property, seeded(2000));
  expect(refusedCount).toBeGreaterThan(0);
});

test('a damaged index file is read as it was written, or not at all', async () => {
  const path = join(await temporaryFolder(), 'index');
  const contents = new SegmentContents(segmentName('', 0, 0));
  contents.add(sampleBatch(0));
  await writeIndexFile(localDisk, path, contents.summarize(), contents.index);
  const whole = await readFile(path);
  const property = fc.asyncProperty(damages, async (damage) => {
    const bytes = damaged(whole, damage);
    await writeFile(path, bytes);
    const [summary, index] = await Promise.all([readSummary(localDisk, path), readIndex(localDisk, path)]);
    if (summary) expect(summary).toEqual(contents.summarize());
    expect(index?.columns).toEqual(bytes.equals(whole) ? contents.index.columns : undefined);
  });
  await fc.assert(property, seeded(150));
});
