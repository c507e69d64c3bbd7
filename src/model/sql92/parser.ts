import { LIMITS } from '../limits.ts';
import { parseNumber } from './numbers.ts';
import { Scanner, type Token } from './scanner.ts';
import {
  ORDERINGS,
  SEARCHES,
  type Comparison,
  type Condition,
  type NumberLiteral,
  type Numeric,
  type Operand,
  type Property,
} from './syntax.ts';

/** A bracket may open a condition or an operand, so a part is read first and its role is checked after. */
interface Part {
  node: Condition | Operand;
  start: Token;
}

const OPERATORS = ['=', '<>', 'IS', ...ORDERINGS, 'NOT', 'BETWEEN', 'IN', ...SEARCHES];

export function parse(source: string): { condition: Condition; propertyNames: Set<string> } {
  const parser = new Parser(source);
  return { condition: parser.whole(), propertyNames: parser.propertyNames };
}

/** Recursive descent. Every recursion passes through `#nested`, which bounds it. */
class Parser {
  readonly propertyNames = new Set<string>();
  readonly #scanner: Scanner;
  #depth = 0;
  #comparisons = 0;

  constructor(source: string) {
    this.#scanner = new Scanner(source);
  }

  whole(): Condition {
    const condition = this.#asCondition(this.#or());
    if (this.#scanner.token.kind !== 'end') throw this.#scanner.unexpected('AND, OR or the end');
    return condition;
  }

  #or(): Part {
    return this.#chain('OR', () => this.#chain('AND', () => this.#comparison()));
  }

  #chain(kind: 'AND' | 'OR', next: () => Part): Part {
    const first = next();
    if (this.#scanner.token.text !== kind) return first;
    const conditions = [this.#asCondition(first)];
    while (this.#scanner.accept(kind)) conditions.push(this.#asCondition(next()));
    return { node: { kind, conditions }, start: first.start };
  }

  #comparison(): Part {
    const left = this.#primary();
    if (!OPERATORS.includes(this.#scanner.token.text)) return left;
    if (++this.#comparisons > LIMITS.sqlComparisons) {
      throw this.#scanner.errorAt(left.start, `There are over ${LIMITS.sqlComparisons} comparisons`);
    }
    return { node: this.#comparisonOf(left), start: left.start };
  }

  #comparisonOf(left: Part): Comparison {
    const scanner = this.#scanner;
    const equality = scanner.accept('=', '<>');
    if (equality) return this.#equality(left, equality === '<>');

    const operator = scanner.accept(...ORDERINGS);
    if (operator) {
      return {
        kind: 'ordering',
        operator,
        left: this.#asNumeric(left),
        right: this.#asNumeric(this.#primary()),
      };
    }

    if (scanner.accept('IS')) {
      const negated = Boolean(scanner.accept('NOT'));
      scanner.expect('NULL');
      return { kind: 'null', negated, left: this.#asProperty(left) };
    }

    const negated = Boolean(scanner.accept('NOT'));
    if (scanner.accept('BETWEEN'))
      return { kind: 'between', negated, left: this.#asNumeric(left), ...this.#range() };
    if (scanner.accept('IN'))
      return { kind: 'in', negated, left: this.#asProperty(left), texts: this.#list() };
    const search = scanner.accept(...SEARCHES);
    if (!search) throw scanner.unexpected('BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH');
    return { kind: 'search', negated, operator: search, left: this.#asProperty(left), text: this.#text() };
  }

  #equality(left: Part, negated: boolean): Comparison {
    const operand = this.#asOperand(left);
    const right = this.#primary();
    return right.node.kind === 'constant'
      ? { kind: 'equals', negated, left: this.#asProperty(left), right: right.node }
      : { kind: 'equals', negated, left: operand, right: this.#asOperand(right) };
  }

  #range(): { low: Numeric; high: Numeric } {
    const start = this.#scanner.token;
    const low = this.#asNumeric(this.#primary());
    this.#scanner.expect('AND');
    const high = this.#asNumeric(this.#primary());
    if (low.kind === 'number' && high.kind === 'number' && low.value > high.value) {
      throw this.#scanner.errorAt(start, 'Write the lower bound first');
    }
    return { low, high };
  }

  #list(): Set<string> {
    const texts = new Set<string>();
    this.#scanner.expect('(');
    do {
      const start = this.#scanner.token;
      if (texts.add(this.#text()).size > LIMITS.sqlListValues) {
        throw this.#scanner.errorAt(start, `The list has over ${LIMITS.sqlListValues} values`);
      }
    } while (this.#scanner.accept(','));
    this.#scanner.expect(')', 'a comma or )');
    return texts;
  }

  #primary(): Part {
    const start = this.#scanner.token;
    return { node: this.#primaryNode(start), start };
  }

  #primaryNode(start: Token): Condition | Operand {
    const scanner = this.#scanner;
    if (start.kind === 'text') return { kind: 'text', value: this.#text() };
    if (start.kind === 'number' || start.text === '-' || start.text === '+') return this.#number();
    if (start.kind === 'name') {
      this.propertyNames.add(start.text);
      return { kind: 'property', name: scanner.take().text };
    }
    if (scanner.accept('TRUE', 'FALSE')) return { kind: 'constant', value: start.text === 'TRUE' };
    if (scanner.accept('NOT')) {
      const { node } = this.#nested(start, () => this.#primary());
      // RocketMQ reads `NOT n = 5` as `(NOT n) = 5`. Giving it SQL's meaning would deliver other messages in silence.
      if (isOperand(node)) throw scanner.errorAt(start, 'Write brackets after NOT, as in NOT (n = 5)');
      return { kind: 'NOT', condition: node };
    }
    scanner.expect('(', 'a name, a value, NOT or (');
    const { node } = this.#nested(start, () => this.#or());
    scanner.expect(')', isOperand(node) ? 'a comparison' : 'AND, OR or )');
    return node;
  }

  #nested(start: Token, read: () => Part): Part {
    if (++this.#depth > LIMITS.sqlDepth) {
      throw this.#scanner.errorAt(start, `Brackets and NOT nest over ${LIMITS.sqlDepth} deep`);
    }
    const part = read();
    this.#depth--;
    return part;
  }

  #text(): string {
    if (this.#scanner.token.kind !== 'text') throw this.#scanner.unexpected('text in single quotes');
    return this.#scanner.take().text.slice(1, -1).replaceAll("''", "'");
  }

  #number(): NumberLiteral {
    const scanner = this.#scanner;
    const start = scanner.token;
    const sign = scanner.accept('-', '+') === '-' ? '-' : '';
    if (scanner.token.kind !== 'number') throw scanner.errorAt(start, 'A sign goes only before a number');
    const written = scanner.take().text.toLowerCase();
    // RocketMQ ends such an expression at the zero, and ignores the rest.
    if (/^0(?:\d+l?|l)$/.test(written)) {
      throw scanner.errorAt(start, 'Write an integer without leading zeros, and 0 without L');
    }
    const spelling = sign + written.replace('l', '');
    const value = parseNumber(spelling)!;
    const fits = /[.e]/.test(spelling) ? Number.isFinite(value) : value >= -(2n ** 63n) && value < 2n ** 63n;
    if (!fits) throw scanner.errorAt(start, 'The number does not fit in 64 bits');
    return { kind: 'number', value, spelling };
  }

  #asCondition({ node }: Part): Condition {
    if (isOperand(node)) throw this.#scanner.unexpected("a comparison, such as = 'text', > 5 or = TRUE");
    return node;
  }

  #asOperand({ node, start }: Part): Operand {
    if (isOperand(node)) return node;
    throw this.#scanner.errorAt(start, 'Expected a name, a number or text. A condition cannot be compared');
  }

  #asNumeric({ node, start }: Part): Numeric {
    if (node.kind === 'property' || node.kind === 'number') return node;
    throw this.#scanner.errorAt(start, 'Expected a name or a number. Only numbers have an order');
  }

  #asProperty({ node, start }: Part): Property {
    if (node.kind === 'property') return node;
    throw this.#scanner.errorAt(start, "Expected a property's name");
  }
}

function isOperand(node: Condition | Operand): node is Operand {
  return node.kind === 'property' || node.kind === 'number' || node.kind === 'text';
}
