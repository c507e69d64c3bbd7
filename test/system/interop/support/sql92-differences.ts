// Every way in which our SQL92 may differ from RocketMQ's. Each name is a row of the manual's table.

/** RocketMQ's answer for one message: `true`, `false`, `unknown` or `error`. */
export type Result = string;

/** Whole expressions that RocketMQ compiles, by the words with which we refuse them. */
export const REFUSED_ONLY_BY_US: Record<string, RegExp> = {
  '`NOT` without brackets': /\("not\b.*\)\. Write brackets after NOT/is,
  'A name as a condition': /\)\. Expected a comparison, such as/,
  '`NULL` as a value': /\("null\b.*\)\. Write IS NULL/is,
  'A condition that is compared':
    /\)\. Expected a name, a number or text\. A condition|\("([=<>]|(is|not|between|contains|startswith|endswith)\b).*\)\. Expected AND, OR or/is,
  'A value where a name belongs':
    /\("[^a-z_$].*\)\. Expected a property's name|\("(true|false|not)\b.*\)\. Expected a property's name/is,
  'A sign before anything but a number': /\("[-+].*\)\. A sign goes only before a number/s,
  'Bounds in the wrong order': /\)\. Write the lower bound first/,
};

export const TRAILING_TEXT = 'Text after the expression';

export const ACCEPTED_ONLY_BY_US = 'A decimal zero, or the lowest integer';

/** Replaces the literals of that difference with neighbours that RocketMQ accepts. */
export function withoutRefusedLiterals(canonical: string): string {
  return canonical
    .replaceAll(/\b(0\.0|1e-400)\b/g, '0')
    .replaceAll('-9223372036854775808', '-9223372036854775807');
}

/** One side of a comparison of numbers: a number in the expression, or text, as a property's is. */
export interface Side {
  text: string;
  isNumberLiteral: boolean;
}

interface Disagreement {
  sides: Side[];
  ours: Result;
  theirs: Result;
}

const isInteger = ({ text }: Side) => /^[+-]?\d+$/.test(text);
const isPlainNumber = ({ text }: Side) => /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text);
const isDecided = (result: Result) => result === 'true' || result === 'false';
const fits = (bits: number, integer: bigint) => BigInt.asIntN(bits, integer) === integer;

/** Whether Java can read the text as the literal's type, which is `int` if the literal without its sign fits one. */
function fitsTypeOf(literal: Side, side: Side): boolean {
  const bits = fits(32, BigInt(literal.text.replace('-', ''))) ? 32 : 64;
  return isInteger(side) && fits(bits, BigInt(side.text));
}

export const NUMBER_DIFFERENCES: Record<string, (disagreement: Disagreement) => boolean> = {
  'A number of another type': ({ sides, ours, theirs }) => {
    const literal = sides.find((side) => side.isNumberLiteral && isInteger(side));
    const other = sides.find((side) => !side.isNumberLiteral && isPlainNumber(side));
    return theirs === 'error' && isDecided(ours) && !!literal && !!other && !fitsTypeOf(literal, other);
  },
  "Java's spellings of a number": ({ sides, ours, theirs }) =>
    ours === 'error' &&
    isDecided(theirs) &&
    sides.some(({ text }) => /^\s|\d[df]$|^(NaN|Infinity)$|^0x.*p|^[０-９]+$/.test(text)),
  'Integers that a double rounds': ({ sides, ours, theirs }) =>
    isDecided(ours) &&
    isDecided(theirs) &&
    Number(sides[0]!.text) === Number(sides[1]!.text) &&
    sides.some((side) => isInteger(side) && BigInt(side.text) !== BigInt(Number(side.text))) &&
    // Against an integer in the expression, RocketMQ is exact too, unless the other side is a decimal there.
    (sides.some((side) => side.isNumberLiteral && !isInteger(side)) ||
      !sides.some((side) => side.isNumberLiteral)),
  'Negative zero': ({ sides, ours, theirs }) =>
    isDecided(ours) &&
    isDecided(theirs) &&
    sides.every((side) => !side.isNumberLiteral && Number(side.text) === 0) &&
    sides.filter(({ text }) => text.startsWith('-')).length === 1,
};

export const DIFFERENCES = [
  TRAILING_TEXT,
  ...Object.keys(REFUSED_ONLY_BY_US),
  ACCEPTED_ONLY_BY_US,
  ...Object.keys(NUMBER_DIFFERENCES),
];
