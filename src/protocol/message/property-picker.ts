import { asciiHash, javaHash } from '../../model/java-hash.ts';
import { recurringText } from '../recurring-text.ts';

const NAME_END = 1;
const VALUE_END = 2;

/**
 * Finds a few named properties in their bytes, and makes no string that is not asked for. A property goes by
 * its place among the names. As in `decodeProperties` the last of a name counts, and empty is absent.
 */
export class PropertyPicker {
  /** A bit for each place whose property is present. */
  #found = 0;
  readonly #names: readonly Buffer[];
  /** For each first byte, a bit for each place whose name has it. */
  readonly #placesByInitial = new Int32Array(256);
  readonly #starts: Int32Array;
  readonly #ends: Int32Array;
  #bytes: Buffer = Buffer.alloc(0);

  /** At most 30 names. */
  constructor(names: readonly string[]) {
    this.#names = names.map((name) => Buffer.from(name));
    for (const [place, name] of this.#names.entries()) this.#placesByInitial[name[0]!]! |= 1 << place;
    this.#starts = new Int32Array(names.length);
    this.#ends = new Int32Array(names.length);
  }

  /** All else answers for these bytes, until the next scan. */
  scan(bytes: Buffer, start = 0, end = bytes.length): void {
    this.#bytes = bytes;
    let found = 0;
    for (let at = start; at < end; at++) {
      const place = this.#placeAt(bytes, at, end);
      const valueStart = place < 0 ? at : at + this.#names[place]!.length + 1;
      at = valueStart;
      while (at < end && bytes[at] !== VALUE_END) at++;
      if (place < 0) continue;
      this.#starts[place] = valueStart;
      this.#ends[place] = at;
      found = at > valueStart ? found | (1 << place) : found & ~(1 << place);
    }
    this.#found = found;
  }

  has(place: number): boolean {
    return (this.#found & (1 << place)) !== 0;
  }

  hasAnyFrom(place: number): boolean {
    return this.#found >> place !== 0;
  }

  sizeBytes(place: number): number {
    return this.has(place) ? this.#ends[place]! - this.#starts[place]! : 0;
  }

  text(place: number): string | undefined {
    return this.has(place) ? recurringText(this.#bytes, this.#starts[place]!, this.#ends[place]!) : undefined;
  }

  javaHash(place: number): number {
    if (!this.has(place)) return 0;
    return asciiHash(this.#bytes, this.#starts[place]!, this.#ends[place]!) ?? javaHash(this.text(place)!);
  }

  /** The place of the name that stands at `start`, or -1. */
  #placeAt(bytes: Buffer, start: number, end: number): number {
    for (let places = this.#placesByInitial[bytes[start]!]!; places !== 0;) {
      const place = 31 - Math.clz32(places);
      places ^= 1 << place;
      const name = this.#names[place]!;
      if (start + name.length >= end || bytes[start + name.length] !== NAME_END) continue;
      let matched = 1;
      while (matched < name.length && name[matched] === bytes[start + matched]) matched++;
      if (matched === name.length) return place;
    }
    return -1;
  }
}
