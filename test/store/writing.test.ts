import { constants, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { KIB, MIB } from '../../src/model/limits.ts';
import { BATCH_HEADER_BYTES } from '../../src/store/batch.ts';
import { localDisk } from '../../src/store/local-disk.ts';
import { temporaryFolder } from '../support/broker.ts';
import { firstBatch, openStore, TOPIC_ID } from './rig.ts';

/** `before` runs ahead of each write to the log. */
const openWatchedStore = (before: (bytes: Buffer) => unknown = () => {}) =>
  openStore((file, mode) =>
    mode === 'write-through'
      ? { ...file, write: async (bytes, at) => (await before(bytes), file.write(bytes, at)) }
      : file,
  );

test.for([KIB, MIB])(
  'no lookup finds a message of %i bytes before its write has ended',
  async (bodyBytes) => {
    let finishWrite;
    const held = new Promise((resolve) => (finishWrite = resolve));
    const store = await openWatchedStore(() => held);
    const { catalog } = store;
    const finds = async () => ({
      inTopic: (await catalog.scanTopic(TOPIC_ID, 0)).entries.length,
      inQueue: (await catalog.scanQueue(TOPIC_ID, 0, 0, 10)).length,
      atPosition: Number(!!(await catalog.entryAt(BATCH_HEADER_BYTES))),
      endOffset: catalog.endOffset(TOPIC_ID, 0),
      grownQueues: catalog.takeGrownQueues().length,
    });

    const appended = store.append(firstBatch(bodyBytes));
    await nextTurn().then(nextTurn);
    const early = await finds();
    finishWrite();
    await appended;

    expect(Object.values(early)).toEqual([0, 0, 0, 0, 0]);
    expect(Object.values(await finds())).toEqual([1, 1, 1, 1, 1]);
  },
);

test('a disk that has room for a batch, and none to write ahead, takes the batch', async () => {
  const refused: number[] = [];
  const store = await openWatchedStore(({ length }) => {
    if (length < 8 * KIB) return;
    refused.push(length);
    throw Object.assign(new Error('No space left'), { code: 'ENOSPC' });
  });
  const batch = firstBatch(KIB);
  await store.append(batch);
  expect(refused).toHaveLength(1);
  expect(store.synced).toBe(batch.length);
});

// Other systems sync after each write, as the simulated disk does.
describe.runIf(process.platform === 'linux')('on Linux', () => {
  test('the log is opened so that the kernel syncs each write', async () => {
    const { path } = (await openWatchedStore()).activeSegment.name;
    const isOfLog = (fd) => {
      try {
        return readlinkSync(`/proc/self/fd/${fd}`) === path;
      } catch {
        return false;
      }
    };
    const [fd] = readdirSync('/proc/self/fd').filter(isOfLog);
    const flags = Number.parseInt(
      /flags:\s+(\d+)/.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8'))[1],
      8,
    );
    expect(flags & constants.O_DSYNC).toBe(constants.O_DSYNC);
  });

  test('only a small write to a quick and idle disk holds up the event loop', async () => {
    const path = join(await temporaryFolder(), 'log');
    const file = await localDisk.open(path, 'write-through');
    onTestFinished(() => file.close());
    let nowMs = 0;
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => nowMs);
    onTestFinished(() => clock.mockRestore());
    /** A write that blocks has ended when only promises have had their turn. */
    const blocks = async (sizeBytes, tookMs = 0) => {
      let hasEnded = false;
      const write = file.write(Buffer.alloc(sizeBytes), 0).then(() => (hasEnded = true));
      nowMs += tookMs;
      for (let step = 0; step < 20; step++) await Promise.resolve();
      const didBlock = hasEnded;
      await write;
      return didBlock;
    };
    const afterPause = (sizeBytes, tookMs?) => nextTurn().then(() => blocks(sizeBytes, tookMs));

    expect({
      first: await afterPause(KIB),
      small: await afterPause(KIB),
      atOnce: await blocks(KIB),
      large: await afterPause(64 * KIB),
      slow: await afterPause(KIB, 5),
      afterSlow: await afterPause(KIB),
      quickAgain: await afterPause(KIB),
      slowAtOnce: await blocks(KIB, 5),
      afterSlowAtOnce: await afterPause(KIB),
    }).toEqual({
      first: false,
      small: true,
      atOnce: false,
      large: false,
      slow: true,
      afterSlow: false,
      quickAgain: true,
      slowAtOnce: false,
      afterSlowAtOnce: false,
    });
  });
});
