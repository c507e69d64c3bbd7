import { OrderMqError, quote } from '../errors.ts';
import { NUMBER } from './numbers.ts';
import { SEARCHES } from './syntax.ts';

export interface Token {
  /** A symbol is a keyword, an operator, or any character that begins nothing else. */
  kind: 'name' | 'number' | 'text' | 'symbol' | 'end';
  /** As written, but a keyword is in capitals. */
  text: string;
  offset: number;
}

const KEYWORDS = new Set(['AND', 'OR', 'NOT', 'IS', 'NULL', 'TRUE', 'FALSE', 'BETWEEN', 'IN', ...SEARCHES]);

const BLANK = /(?:[ \t\n\r\f]|--[^\n\r]*|\/\*.*?\*\/)*/sy;
const TOKENS = [
  ['name', /[a-z_$][\w$]*/iy],
  ['number', new RegExp(`\\d+L|${NUMBER.source}`, 'iy')],
  ['text', /'(?:[^']|'')*'(?!')/y],
  ['symbol', /<>|[<>!=]=|&&|\|\||\/\*|./suy],
] as const;

const NO_ARITHMETIC = 'There is no arithmetic';
const NAME_RULE = 'A name has only letters, digits, _ and $';

/** What to write instead, for the habits that people bring from other languages. */
const ADVICE = new Map([
  ['!=', 'Write <> for "not equal"'],
  ['==', 'Write = for "equal"'],
  ['&&', 'Write AND'],
  ['||', "Write OR, or for tags TAGS IN ('a', 'b')"],
  ['!', 'Write NOT'],
  ['LIKE', 'There is no LIKE: write CONTAINS, STARTSWITH or ENDSWITH'],
  ['NULL', 'Write IS NULL or IS NOT NULL'],
  ['"', "Write text in single quotes, as 'text', and a name in none"],
  ["'", "The text has no closing quote. Write '' for a quote inside it"],
  ['/*', 'The comment has no closing */'],
  ['*', `${NO_ARITHMETIC}. To match every message, write TRUE`],
  ['+', NO_ARITHMETIC],
  ['-', `${NO_ARITHMETIC}. ${NAME_RULE}`],
  ['/', NO_ARITHMETIC],
  ['%', NO_ARITHMETIC],
  ['.', NAME_RULE],
]);

const EXCERPT_CHARS = 24;

/** Reads an expression one token at a time, and words the errors that point into it. */
export class Scanner {
  readonly #source: string;
  /** The next token, which has not been taken yet. */
  token: Token;

  constructor(source: string) {
    this.#source = source;
    this.token = this.#scan(0);
  }

  take(): Token {
    const { token } = this;
    this.token = this.#scan(token.offset + token.text.length);
    return token;
  }

  /** Takes the next token if it is one of these symbols. */
  accept<Text extends string>(...symbols: readonly Text[]): Text | undefined {
    const symbol = symbols.find((text) => text === this.token.text);
    if (symbol) this.take();
    return symbol;
  }

  expect(symbol: string, expected = symbol): void {
    if (!this.accept(symbol)) throw this.unexpected(expected);
  }

  unexpected(expected: string): OrderMqError {
    const advice = ADVICE.get(this.token.text.toUpperCase());
    return this.errorAt(this.token, advice ?? `Expected ${expected}`);
  }

  errorAt({ kind, offset }: Token, problem: string): OrderMqError {
    const lines = this.#source.slice(0, offset).split('\n');
    const column = `column ${Array.from(lines.at(-1)!).length + 1}`;
    const place = lines.length > 1 ? `line ${lines.length}, ${column}` : column;
    const there = kind === 'end' ? 'its end' : quote(this.#source.slice(offset, offset + EXCERPT_CHARS));
    return new OrderMqError('INVALID_ARGUMENT', `Bad SQL92 filter at ${place} (${there}). ${problem}`);
  }

  #scan(from: number): Token {
    const offset = from + this.#match(BLANK, from).length;
    for (const [kind, pattern] of TOKENS) {
      const text = this.#match(pattern, offset);
      if (KEYWORDS.has(text.toUpperCase())) return { kind: 'symbol', text: text.toUpperCase(), offset };
      if (text) return { kind, text, offset };
    }
    return { kind: 'end', text: '', offset };
  }

  #match(pattern: RegExp, offset: number): string {
    pattern.lastIndex = offset;
    return pattern.exec(this.#source)?.[0] ?? '';
  }
}
