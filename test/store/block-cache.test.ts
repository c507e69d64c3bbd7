import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { BLOCK_READ_BYTES, BlockCache } from '../../src/store/block-cache.ts';

/** Block `n` is full of the byte `n`, which its reader sees once `wait` is over. */
function library() {
  const cache = new BlockCache();
  const memories = new Set<Buffer>();
  const reads: number[] = [];
  const borrow = async (block: number, { wait = nextTurn(), isSound = true } = {}) => {
    let seen;
    const fill = async (target) => {
      memories.add(target.fill(block));
      reads.push(block);
      await wait;
      return target.length;
    };
    await cache.lend(String(block), BLOCK_READ_BYTES, fill, ({ bytes }) => {
      seen = [bytes[0], bytes.at(-1)];
      return isSound;
    });
    return seen;
  };
  return { borrow, memories, reads };
}

test('a block that is pushed out while it is lent keeps its memory until it is back', async () => {
  const { borrow, memories } = library();
  let finishRead;
  const slow = borrow(255, { wait: new Promise((resolve) => (finishRead = resolve)) });
  for (let block = 0; block < 200; block++) expect(await borrow(block)).toEqual([block, block]);
  finishRead();
  expect(await slow).toEqual([255, 255]);
  expect(memories.size).toBeLessThan(70);
});

test('a block is read once for all who want it, and again if it was unsound or its read failed', async () => {
  const { borrow, reads } = library();
  await Promise.all([borrow(1), borrow(1)]);
  await borrow(1, { isSound: false });
  expect(reads).toEqual([1]);
  await expect(borrow(1, { wait: Promise.reject(new Error('EIO')) })).rejects.toThrow('EIO');
  expect(await borrow(1)).toEqual([1, 1]);
  expect(reads).toEqual([1, 1, 1]);
});
