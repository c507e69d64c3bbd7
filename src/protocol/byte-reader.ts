import { OrderMqError } from './errors.ts';

/** Reads big-endian fields from bytes that a peer sent. Running past the end is a `PROTOCOL_ERROR`. */
export class ByteReader {
  readonly #bytes: Buffer;
  readonly #what: string;
  readonly #end: number;
  #at: number;

  constructor(bytes: Buffer, what: string, start = 0, end = bytes.length) {
    this.#bytes = bytes;
    this.#what = what;
    this.#at = start;
    this.#end = end;
  }

  get remainingBytes(): number {
    return this.#end - this.#at;
  }

  /** Steps over a field, and returns where it starts. */
  skip(lengthBytes: number): number {
    if (lengthBytes > this.remainingBytes) {
      throw new OrderMqError('PROTOCOL_ERROR', `Malformed ${this.#what}: it ends in the middle of a field`);
    }
    this.#at += lengthBytes;
    return this.#at - lengthBytes;
  }

  uint(lengthBytes: 1 | 2 | 4): number {
    return this.#bytes.readUIntBE(this.skip(lengthBytes), lengthBytes);
  }

  uint64(): number {
    return readUint64(this.#bytes, this.skip(8));
  }

  bytes(lengthBytes: number): Buffer {
    return this.#bytes.subarray(this.skip(lengthBytes), this.#at);
  }

  text(lengthBytes: number): string {
    return this.#bytes.toString('utf8', this.skip(lengthBytes), this.#at);
  }
}

/** Exact up to 2^53: eight pebibytes of log. */
export function readUint64(bytes: Buffer, at: number): number {
  return bytes.readUInt32BE(at) * 2 ** 32 + bytes.readUInt32BE(at + 4);
}

export function writeUint64(bytes: Buffer, value: number, at: number): number {
  bytes.writeUInt32BE(Math.floor(value / 2 ** 32), at);
  return bytes.writeUInt32BE(value >>> 0, at + 4);
}
