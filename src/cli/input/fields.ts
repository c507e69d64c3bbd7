import { isUtf8 } from 'node:buffer';
import { isLosslessNumber, parse as parseExactly } from 'lossless-json';
import { messageOf } from '../errors.ts';
import { quote, shorten } from '../text.ts';
import { BadEntry, type Entry } from './entries.ts';
import { complaintAboutFormat } from './other-formats.ts';

/** An entry that is valid JSON in UTF-8. */
export class JsonEntry {
  readonly #place: string;
  readonly #text: string;
  readonly #value: unknown;

  constructor({ bytes, place }: Entry) {
    this.#place = place;
    if (!isUtf8(bytes))
      throw new BadEntry(
        place,
        complaintAboutFormat(bytes) ?? 'It is not valid UTF-8. Save the file as UTF-8',
      );
    this.#text = bytes.toString();
    try {
      this.#value = JSON.parse(this.#text);
    } catch (error) {
      const advice = this.#text.trim() === '{' ? '. Put each value on one line, as "jq -c ." does' : '';
      throw new BadEntry(
        place,
        complaintAboutFormat(bytes) ?? `It is not valid JSON: ${messageOf(error)}${advice}`,
      );
    }
  }

  /** A string or number as text. `name` is a field, or a path such as `order.id`. */
  field(name: string): string {
    const value = lookUp(this.#value, name);
    if (typeof value === 'string' && value !== '') return value;
    if (typeof value === 'number') return Number.isSafeInteger(value) ? String(value) : this.#digitsOf(name);
    if (value !== undefined) {
      const shown = shorten(JSON.stringify(value), 60);
      throw new BadEntry(this.#place, `Its ${quote(name)} is ${shown}, where text or a number is needed`);
    }
    const fields = isObject(this.#value) ? Object.keys(this.#value).map(quote).join(', ') : '';
    throw new BadEntry(this.#place, `It has no ${quote(name)}${fields && `, only ${shorten(fields, 200)}`}`);
  }

  /** `JSON.parse` rounds, which would give two orders one key. */
  #digitsOf(name: string): string {
    const number = lookUp(
      parseExactly(this.#text, null, { onDuplicateKey: ({ newValue }) => newValue }),
      name,
    );
    if (isLosslessNumber(number) && !/e/i.test(number.value)) return number.value.replace(/\.0+$/, '');
    throw new BadEntry(
      this.#place,
      `Its ${quote(name)} has an exponent, and may have lost digits. Write it in full`,
    );
  }
}

function lookUp(value: unknown, name: string): unknown {
  const member = (parent: unknown, field: string): unknown =>
    isObject(parent) && Object.hasOwn(parent, field) ? parent[field] : undefined;
  return member(value, name) ?? name.split('.').reduce(member, value);
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null;
}
