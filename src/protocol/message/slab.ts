import { viewOf } from '../byte-reader.ts';

const SLAB_BYTES = { min: 4096, max: 131_072 };

/** Hands out consecutive stretches of larger buffers. A buffer for each message would cost more than its copy. */
export class Slab {
  /** The buffer that the last stretch is in. It lives as long as any stretch of it. */
  bytes: Buffer = Buffer.alloc(0);
  view = viewOf(this.bytes);
  #usedBytes = 0;

  /** Returns where the stretch starts. */
  take(lengthBytes: number): number {
    if (this.#usedBytes + lengthBytes > this.bytes.length) {
      const slabBytes = Math.max(SLAB_BYTES.min, Math.min(SLAB_BYTES.max, 2 * this.bytes.length));
      this.bytes = Buffer.allocUnsafeSlow(Math.max(lengthBytes, slabBytes));
      this.view = viewOf(this.bytes);
      this.#usedBytes = 0;
    }
    this.#usedBytes += lengthBytes;
    return this.#usedBytes - lengthBytes;
  }

  /** Shortens the last stretch, so that it ends at `end`. */
  giveBackFrom(end: number): void {
    this.#usedBytes = end;
  }
}
