/** Reads a few named properties straight from their bytes, without building the others. */
export class PropertyPicker {
  readonly #names: readonly Buffer[];

  constructor(names: readonly string[]) {
    this.#names = names.map((name) => Buffer.from(name));
  }

  /** The values, in the order of the names. As in `decodeProperties` the last one counts; empty is absent. */
  pick(bytes: Buffer, start = 0, end = bytes.length): (string | undefined)[] {
    const values = this.#names.map((): string | undefined => undefined);
    for (let at = start; at < end; at++) {
      const nameStart = at;
      while (at < end && bytes[at] !== 1 && bytes[at] !== 2) at++;
      const nameEnd = at;
      while (at < end && bytes[at] !== 2) at++;
      const index = at > nameEnd ? this.#indexOf(bytes, nameStart, nameEnd - nameStart) : -1;
      if (index >= 0) values[index] = bytes.toString(undefined, nameEnd + 1, at) || undefined;
    }
    return values;
  }

  #indexOf(bytes: Buffer, start: number, length: number): number {
    for (let index = 0; index < this.#names.length; index++) {
      const name = this.#names[index]!;
      if (name.length !== length) continue;
      let matched = 0;
      while (matched < length && name[matched] === bytes[start + matched]) matched++;
      if (matched === length) return index;
    }
    return -1;
  }
}
