import type { MessageRef } from '../model/log.ts';

/** The end of the log, in a ring, so that consumers that keep up never wait for the disk. */
export class RecentBytes {
  readonly #ring: Buffer;
  #start: number;
  #end: number;

  constructor(capacityBytes: number, end: number) {
    this.#ring = Buffer.allocUnsafeSlow(capacityBytes);
    this.#start = this.#end = end;
  }

  append(bytes: Buffer): void {
    this.#end += bytes.length;
    this.#start = Math.max(this.#start, this.#end - this.#ring.length);
    const newest = bytes.subarray(-this.#ring.length);
    const copied = newest.copy(this.#ring, (this.#end - newest.length) % this.#ring.length);
    newest.copy(this.#ring, 0, copied);
  }

  /** False if the message is no longer here. */
  copy({ position, sizeBytes }: MessageRef, target: Buffer, targetStart: number): boolean {
    if (position < this.#start || position + sizeBytes > this.#end) return false;
    const at = position % this.#ring.length;
    const copied = this.#ring.copy(target, targetStart, at, Math.min(at + sizeBytes, this.#ring.length));
    if (copied < sizeBytes) this.#ring.copy(target, targetStart + copied, 0, sizeBytes - copied);
    return true;
  }
}
