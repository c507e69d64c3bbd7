// Cuts a file into the bytes of its messages. Nothing is parsed and written again, so bodies stay as written.
import { Tokenizer, TokenType } from '@streamparser/json';
import { toUtf8, UTF8_BOM } from './encoding.ts';
import { complaintAboutZeros } from './other-formats.ts';

/** One line of JSON Lines, or one element of a JSON array. */
export interface Entry {
  readonly bytes: Buffer;
  /** Where it starts, as in "line 7" or "line 1, element 3". */
  readonly place: string;
}

/** What is wrong at one place in a file. */
export class BadEntry extends Error {
  readonly place: string;

  constructor(place: string, problem: string, options?: ErrorOptions) {
    super(problem, options);
    this.place = place;
  }
}

const ENTRY_BYTES_MAX = 4 * 1024 * 1024;
const TOO_LARGE = 'It is over 4 MiB, the most that a message may hold';
const LF = 0x0a;
const CR = 0x0d;

/** Every entry before a bad one is yielded first. Memory is bounded by the largest message. */
export async function* readEntries(source: AsyncIterable<Buffer>): AsyncGenerator<Entry> {
  const chunks = toUtf8(source);
  try {
    const { start, isArray } = await lookAhead(chunks);
    const splitter = isArray ? new ElementSplitter() : new LineSplitter();
    yield* splitter.push(start);
    for await (const chunk of chunks) yield* splitter.push(chunk);
    yield* splitter.end();
  } finally {
    await chunks.return(undefined);
  }
}

/** A file that starts with "[" is one array, unless its first line is a whole value and more lines follow. */
async function lookAhead(chunks: AsyncIterator<Buffer>): Promise<{ start: Buffer; isArray: boolean }> {
  let start = Buffer.alloc(0);
  for (;;) {
    const next = await chunks.next();
    if (!next.done) start = Buffer.concat([start, next.value]);
    const text = start.toString('latin1', skipSpace(start));
    const isLastLook = next.done === true || start.length > ENTRY_BYTES_MAX;
    if (text === '' && !isLastLook) continue;
    if (!text.startsWith('[')) return { start, isArray: false };
    const lineEnd = text.search(/[\r\n]/);
    if (lineEnd >= 0 && text.slice(lineEnd).trim() !== '')
      return { start, isArray: !isJson(text.slice(0, lineEnd)) };
    if (isLastLook) return { start, isArray: true };
  }
}

class LineSplitter {
  #pending: Buffer[] = [];
  #pendingBytes = 0;
  #line = 1;
  #lastByte = 0;

  *push(chunk: Buffer): Generator<Entry> {
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at]!;
      if (byte !== LF && byte !== CR) continue;
      const endsCrLf = byte === LF && (chunk[at - 1] ?? this.#lastByte) === CR;
      this.#hold(chunk.subarray(start, at));
      if (!endsCrLf) yield* this.end();
      start = at + 1;
    }
    this.#hold(chunk.subarray(start));
    this.#lastByte = chunk.at(-1) ?? this.#lastByte;
  }

  *end(): Generator<Entry> {
    const line = Buffer.concat(this.#pending);
    // Files that were joined with cat have a byte order mark at each seam.
    const bytes = line.subarray(line.subarray(0, UTF8_BOM.length).equals(UTF8_BOM) ? UTF8_BOM.length : 0);
    if (skipSpace(bytes) < bytes.length) yield { bytes, place: `line ${this.#line}` };
    this.#pending = [];
    this.#pendingBytes = 0;
    this.#line++;
  }

  #hold(bytes: Buffer): void {
    this.#pending.push(bytes);
    this.#pendingBytes += bytes.length;
    if (this.#pendingBytes > ENTRY_BYTES_MAX) throw new BadEntry(`line ${this.#line}`, TOO_LARGE);
  }
}

/** Finds the commas and brackets of the outermost array. What lies between them is checked by the caller. */
class ElementSplitter {
  readonly #tokenizer = new Tokenizer();
  /** The marks of the outermost array in the last chunk, by their offset in the file. */
  #marks: { token: TokenType; offset: number }[] = [];
  #depth = 0;
  /** The tokenizer's complaint. */
  #fault: string | undefined;
  /** Everything after the last mark, which starts at `#offset` in the file and on `#line`. */
  #pending = Buffer.alloc(0);
  #offset = 0;
  #line = 1;
  #elements = 0;
  #isClosed = false;

  constructor() {
    // Its positions count from the start of a chunk, which would only mislead.
    this.#tokenizer.onError = ({ message }) =>
      (this.#fault ??= message.replace(/ at (chunk )?position .*/s, ''));
    this.#tokenizer.onToken = ({ token, offset }) => {
      if (token === TokenType.RIGHT_BRACKET || token === TokenType.RIGHT_BRACE) this.#depth--;
      if (this.#depth === 0 || (this.#depth === 1 && token === TokenType.COMMA))
        this.#marks.push({ token, offset });
      if (token === TokenType.LEFT_BRACKET || token === TokenType.LEFT_BRACE) this.#depth++;
    };
  }

  *push(chunk: Buffer): Generator<Entry> {
    this.#pending = Buffer.concat([this.#pending, chunk]);
    this.#tokenizer.write(chunk);
    for (const { token, offset } of this.#marks.splice(0)) {
      if (this.#isClosed) break;
      if (token === TokenType.RIGHT_BRACE) throw this.#bad('It is not valid JSON: Unexpected "}"');
      const place = this.#place();
      const bytes = trimSpace(this.#take(offset + 1).subarray(0, -1));
      this.#isClosed = token === TokenType.RIGHT_BRACKET;
      const isEmptyArray = this.#isClosed && this.#elements === 0 && bytes.length === 0;
      if (token === TokenType.LEFT_BRACKET || isEmptyArray) continue;
      if (bytes.length === 0) throw new BadEntry(place, 'A comma has no element beside it');
      this.#elements++;
      yield { bytes, place };
    }
    if (this.#isClosed && skipSpace(this.#pending) < this.#pending.length) {
      throw this.#bad('Text follows the end of the array');
    }
    if (this.#fault !== undefined) {
      throw this.#bad(complaintAboutZeros(this.#pending) ?? `It is not valid JSON: ${this.#fault}`);
    }
    if (this.#pending.length > ENTRY_BYTES_MAX + chunk.length) throw this.#bad(TOO_LARGE);
  }

  end(): Entry[] {
    if (this.#isClosed) return [];
    throw this.#bad('The file ends before its array does');
  }

  #take(endOffset: number): Buffer {
    const bytes = this.#pending.subarray(0, endOffset - this.#offset);
    this.#pending = this.#pending.subarray(bytes.length);
    this.#offset = endOffset;
    this.#line += lineBreaksIn(bytes);
    return bytes;
  }

  #place(): string {
    const line = this.#line + lineBreaksIn(this.#pending.subarray(0, skipSpace(this.#pending)));
    return this.#isClosed ? `line ${line}` : `line ${line}, element ${this.#elements + 1}`;
  }

  #bad(problem: string): BadEntry {
    return new BadEntry(this.#place(), problem);
  }
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function isSpace(byte: number | undefined): boolean {
  return byte === 0x20 || byte === 0x09 || byte === LF || byte === CR;
}

function skipSpace(bytes: Buffer): number {
  let at = 0;
  while (isSpace(bytes[at])) at++;
  return at;
}

function trimSpace(bytes: Buffer): Buffer {
  return bytes.subarray(skipSpace(bytes), bytes.findLastIndex((byte) => !isSpace(byte)) + 1);
}

function lineBreaksIn(bytes: Buffer): number {
  return bytes.toString('latin1').match(/\r\n?|\n/g)?.length ?? 0;
}
