import { LRUCache } from 'lru-cache';
import { KIB } from '../protocol/limits.ts';

export const BLOCK_BYTES = 512 * KIB;
const BLOCKS_MAX = 48;

/** Recently read blocks of segment files. Queues are interleaved, so each block is wanted once for each queue. */
export class BlockCache {
  readonly #blocks = new LRUCache<string, Promise<Buffer>>({ max: BLOCKS_MAX });

  has(path: string, block: number): boolean {
    return this.#blocks.has(keyOf(path, block));
  }

  /** Only for bytes that will never change. */
  get(path: string, block: number, read: () => Promise<Buffer>): Promise<Buffer> {
    const key = keyOf(path, block);
    let bytes = this.#blocks.get(key);
    if (!bytes) {
      this.#blocks.set(key, (bytes = read()));
      bytes.catch(() => this.#blocks.delete(key));
    }
    return bytes;
  }

  /** A second read may do better than one that met damage. */
  forget(path: string, block: number): void {
    this.#blocks.delete(keyOf(path, block));
  }
}

const keyOf = (path: string, block: number): string => `${block} ${path}`;
