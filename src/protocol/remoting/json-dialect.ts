// RocketMQ's bodies are written by fastjson, which adds two things to JSON: integers and whole objects
// as keys, as in {0:"host:port"} and {{"queueId":0}:7}.
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';

/** Writes JSON without whitespace, which the Go client needs. A `Map` keeps its keys unquoted. */
export function encodeDialect(value: unknown): Buffer {
  return Buffer.from(stringify(value));
}

function stringify(value: unknown): string {
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(stringify).join(',')}]`;
  const entries: [unknown, unknown][] = value instanceof Map ? [...value] : Object.entries(value);
  const members = entries
    .filter(([, member]) => member !== undefined)
    .map(([key, member]) => `${stringify(key)}:${stringify(member)}`);
  return `{${members.join(',')}}`;
}

/** A key that is not a string comes back as its JSON text. Truncated input is an error. */
export function decodeDialect(bytes: Buffer): unknown {
  return new Parser(bytes.toString()).document();
}

const LITERAL = /-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;

class Parser {
  readonly #text: string;
  #at = 0;

  constructor(text: string) {
    this.#text = text;
  }

  document(): unknown {
    const value = this.#value(0);
    if (this.#peek() !== undefined) throw this.#malformed('text follows the value');
    return value;
  }

  #value(depth: number): unknown {
    if (depth > LIMITS.jsonDepth) throw this.#malformed(`nesting is deeper than ${LIMITS.jsonDepth}`);
    if (this.#take('[')) return this.#list(']', () => this.#value(depth + 1));
    if (this.#take('{')) return Object.fromEntries(this.#list('}', () => this.#member(depth + 1)));
    const start = this.#at;
    this.#at = this.#peek() === '"' ? this.#stringEnd() : this.#literalEnd();
    try {
      return JSON.parse(this.#text.slice(start, this.#at));
    } catch {
      throw this.#malformed('a string or number is invalid');
    }
  }

  #member(depth: number): [string, unknown] {
    // Keys within keys would double the escapes, and so the text, at every level.
    const key = this.#value(Math.max(depth, LIMITS.jsonDepth - 1));
    if (!this.#take(':')) throw this.#malformed('expected ":"');
    return [typeof key === 'string' ? key : JSON.stringify(key), this.#value(depth)];
  }

  #list<T>(close: string, item: () => T): T[] {
    const items: T[] = [];
    if (this.#take(close)) return items;
    do items.push(item());
    while (this.#take(','));
    if (!this.#take(close)) throw this.#malformed(`expected "," or "${close}"`);
    return items;
  }

  #stringEnd(): number {
    for (let at = this.#at + 1; at < this.#text.length; at += this.#text[at] === '\\' ? 2 : 1) {
      if (this.#text[at] === '"') return at + 1;
    }
    throw this.#malformed('a string does not end');
  }

  #literalEnd(): number {
    LITERAL.lastIndex = this.#at;
    if (!LITERAL.test(this.#text)) throw this.#malformed('expected a value');
    return LITERAL.lastIndex;
  }

  #peek(): string | undefined {
    while (this.#text.charCodeAt(this.#at) <= 0x20) this.#at++;
    return this.#text[this.#at];
  }

  #take(character: string): boolean {
    if (this.#peek() !== character) return false;
    this.#at++;
    return true;
  }

  #malformed(problem: string): OrderMqError {
    return new OrderMqError('PROTOCOL_ERROR', `Malformed JSON body at character ${this.#at}: ${problem}`);
  }
}
