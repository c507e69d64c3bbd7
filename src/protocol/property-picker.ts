import { asciiHash, javaHash } from './java-hash.ts';
import { EMPTY_BODY } from './frame.ts';
import { recurringText } from './recurring-text.ts';

/**
 * Finds a few named properties in their bytes, and makes no string that is not asked for. A property goes by
 * its place among the names. As in `decodeProperties` the last of a name counts, and empty is absent.
 */
export class PropertyPicker {
  readonly #names: readonly string[];
  /** For each length, the places of the names that have it. */
  readonly #placesByLength: number[][];
  readonly #starts: Int32Array;
  readonly #ends: Int32Array;
  #bytes = EMPTY_BODY;

  /** The names must be ASCII. */
  constructor(names: readonly string[]) {
    this.#names = names;
    this.#placesByLength = Array.from(
      { length: 1 + Math.max(...names.map(({ length }) => length)) },
      () => [],
    );
    for (const [place, { length }] of names.entries()) this.#placesByLength[length]!.push(place);
    this.#starts = new Int32Array(names.length);
    this.#ends = new Int32Array(names.length);
  }

  /** The other methods answer for these bytes, until the next scan. */
  scan(bytes: Buffer, start = 0, end = bytes.length): void {
    this.#bytes = bytes;
    for (let place = 0; place < this.#names.length; place++) this.#starts[place] = this.#ends[place] = 0;
    for (let at = start; at < end; at++) {
      const nameStart = at;
      while (at < end && bytes[at] !== 1 && bytes[at] !== 2) at++;
      const nameEnd = at;
      while (at < end && bytes[at] !== 2) at++;
      const place = at > nameEnd ? this.#placeOf(nameStart, nameEnd - nameStart) : -1;
      if (place < 0) continue;
      this.#starts[place] = nameEnd + 1;
      this.#ends[place] = at;
    }
  }

  sizeBytes(place: number): number {
    return this.#ends[place]! - this.#starts[place]!;
  }

  text(place: number): string | undefined {
    if (this.sizeBytes(place) === 0) return undefined;
    return recurringText(this.#bytes, this.#starts[place]!, this.#ends[place]!);
  }

  javaHash(place: number): number {
    return asciiHash(this.#bytes, this.#starts[place]!, this.#ends[place]!) ?? javaHash(this.text(place)!);
  }

  #placeOf(start: number, length: number): number {
    if (length >= this.#placesByLength.length) return -1;
    const bytes = this.#bytes;
    for (const place of this.#placesByLength[length]!) {
      const name = this.#names[place]!;
      let matched = 0;
      while (matched < length && name.charCodeAt(matched) === bytes[start + matched]) matched++;
      if (matched === length) return place;
    }
    return -1;
  }
}
