import { parseNumber } from './numbers.ts';
import type { Comparison, Condition, Constant, Operand, Ordering, Search } from './syntax.ts';

type Properties = Readonly<Record<string, string>>;

/**
 * `unknown` comes of a missing property, and follows SQL's logic of three values.
 * `error` comes of text that is compared as a number and is none. As in RocketMQ, it ends the evaluation.
 */
type Truth = boolean | 'unknown' | 'error';

type Value = string | number | bigint;

const ORDERS: Record<Ordering | '=', (left: number | bigint, right: number | bigint) => boolean> = {
  '<': (left, right) => left < right,
  '<=': (left, right) => left <= right,
  '>': (left, right) => left > right,
  '>=': (left, right) => left >= right,
  // `===` would tell a bigint from the number of the same value.
  '=': (left, right) => !(left < right) && !(left > right),
};

const FINDS: Record<Search, (value: string, text: string) => boolean> = {
  CONTAINS: (value, text) => value.includes(text),
  STARTSWITH: (value, text) => value.startsWith(text),
  ENDSWITH: (value, text) => value.endsWith(text),
};

export function evaluate(condition: Condition, properties: Properties): Truth {
  switch (condition.kind) {
    case 'constant':
      return condition.value;
    case 'NOT':
      return negateIf(true, evaluate(condition.condition, properties));
    case 'AND':
    case 'OR':
      return firstDecisive(condition.kind === 'OR', condition.conditions, (part) =>
        evaluate(part, properties),
      );
    default:
      return compare(condition, properties);
  }
}

function compare(comparison: Comparison, properties: Properties): Truth {
  const left = valueOf(comparison.left, properties);
  switch (comparison.kind) {
    case 'null':
      return (left === undefined) !== comparison.negated;
    case 'equals':
      return negateIf(comparison.negated, equals(left, comparison.right, properties));
    case 'ordering':
      return compareNumbers(left, comparison.operator, valueOf(comparison.right, properties));
    case 'between': {
      const bounds = [['>=', comparison.low] as const, ['<=', comparison.high] as const];
      const isWithin = firstDecisive(false, bounds, ([operator, bound]) =>
        compareNumbers(left, operator, valueOf(bound, properties)),
      );
      return negateIf(comparison.negated, isWithin);
    }
    case 'in':
      return typeof left === 'string' ? comparison.texts.has(left) !== comparison.negated : 'unknown';
    case 'search': {
      const { operator, text, negated } = comparison;
      // False with or without NOT, as in RocketMQ.
      if (typeof left !== 'string' || text === '') return false;
      return FINDS[operator](left, text) !== negated;
    }
  }
}

/** As in RocketMQ, a missing property is unknown only on the left, and equals another that is missing. */
function equals(left: Value | undefined, operand: Operand | Constant, properties: Properties): Truth {
  const right = operand.kind === 'constant' ? operand.value : valueOf(operand, properties);
  if (right === undefined) return left === undefined;
  if (left === undefined) return 'unknown';
  if (typeof right === 'boolean') return /^true$/i.test(String(left)) === right;
  if (typeof left === 'string' && typeof right === 'string') return left === right;
  return compareNumbers(left, '=', right);
}

function compareNumbers(left: Value | undefined, operator: Ordering | '=', right: Value | undefined): Truth {
  if (left === undefined || right === undefined) return 'unknown';
  const leftNumber = typeof left === 'string' ? parseNumber(left) : left;
  const rightNumber = typeof right === 'string' ? parseNumber(right) : right;
  if (leftNumber === undefined || rightNumber === undefined) return 'error';
  return ORDERS[operator](leftNumber, rightNumber);
}

/** `OR` if true is decisive, and `AND` if false is. */
function firstDecisive<Part>(decisive: boolean, parts: Part[], truthOf: (part: Part) => Truth): Truth {
  let otherwise: Truth = !decisive;
  for (const part of parts) {
    const truth = truthOf(part);
    if (truth === decisive || truth === 'error') return truth;
    if (truth === 'unknown') otherwise = truth;
  }
  return otherwise;
}

function negateIf(negated: boolean, truth: Truth): Truth {
  return typeof truth === 'boolean' ? truth !== negated : truth;
}

function valueOf(operand: Operand, properties: Properties): Value | undefined {
  if (operand.kind !== 'property') return operand.value;
  return Object.hasOwn(properties, operand.name) ? properties[operand.name] : undefined;
}
