// 96 bits that stand for all that makes two sends the same. A digest is in the log, so this must never change.
//
// It is Chaskey-12's permutation, chained over the length and then the bytes, between two additions of a secret. The
// secret keeps anyone from choosing ids that collide, and a call of node:crypto would cost as much as the send.
import { randomInt } from 'node:crypto';

export type Digest = readonly [number, number, number];
export type DigestSecret = readonly [number, number, number, number];

const BLOCK_BYTES = 16;
const ROUNDS = 12;

export function newDigestSecret(): DigestSecret {
  const word = (): number => randomInt(2 ** 32) | 0;
  return [word(), word(), word(), word()];
}

export function digestOf(secret: DigestSecret, bytes: Buffer, start: number, end: number): Digest {
  let a = secret[0];
  let b = secret[1];
  let c = secret[2];
  let d = secret[3];
  for (let at = start - 4; at < end; at += BLOCK_BYTES) {
    a ^= at < start ? end - start : wordAt(bytes, at, end);
    b ^= wordAt(bytes, at + 4, end);
    c ^= wordAt(bytes, at + 8, end);
    d ^= wordAt(bytes, at + 12, end);
    for (let round = 0; round < ROUNDS; round++) {
      a = (a + b) | 0;
      b = rotate(b, 5) ^ a;
      a = rotate(a, 16);
      c = (c + d) | 0;
      d = rotate(d, 8) ^ c;
      a = (a + d) | 0;
      d = rotate(d, 13) ^ a;
      c = (c + b) | 0;
      b = rotate(b, 7) ^ c;
      c = rotate(c, 16);
    }
  }
  return [a ^ secret[0], b ^ secret[1], c ^ secret[2]];
}

/** A `Set` would need a string for each digest. */
export class DigestSet {
  size = 0;
  /** Each is at the slot that its second word names, or at the next that was free. */
  readonly #slots: (Digest | undefined)[];

  constructor(sizeMax: number) {
    this.#slots = Array<Digest | undefined>(2 * sizeMax + 1);
  }

  /** Whether it is new. */
  add(digest: Digest): boolean {
    const slots = this.#slots;
    let slot = (digest[1] >>> 1) % slots.length;
    for (let other; (other = slots[slot]); slot = (slot + 1) % slots.length)
      if (other[0] === digest[0] && other[1] === digest[1] && other[2] === digest[2]) return false;
    slots[slot] = digest;
    this.size++;
    return true;
  }
}

/** Zeros follow `end`. */
function wordAt(bytes: Buffer, at: number, end: number): number {
  if (at + 4 <= end)
    return bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24);
  let word = 0;
  for (let shift = 0; at < end; at++, shift += 8) word |= bytes[at]! << shift;
  return word;
}

function rotate(word: number, bits: number): number {
  return (word << bits) | (word >>> (32 - bits));
}
