// Generates SQL92 expressions as lists of tokens, from the grammar in the manual, and messages to try them on.
import fc from 'fast-check';

type Tokens = fc.Arbitrary<string[]>;

const oneOf = (...choices: string[]): Tokens =>
  fc.constantFrom(...choices.map((choice) => choice.split(' ')));
const word = (words: string): Tokens => oneOf(...words.split(' '));
const series = (...parts: (Tokens | string)[]): Tokens =>
  fc.tuple(...parts.map((part) => (typeof part === 'string' ? oneOf(part) : part))).map((all) => all.flat());
const mostly = <T>(usual: fc.Arbitrary<T>, rare: fc.Arbitrary<T>, weight = 6): fc.Arbitrary<T> =>
  fc.oneof({ arbitrary: usual, weight }, rare);
const optional = (tokens: string): Tokens => mostly(fc.constant<string[]>([]), oneOf(tokens), 2);
const perhapsBracketed = (tokens: Tokens): Tokens => mostly(tokens, series('(', tokens, ')'), 15);
const joined = (part: Tokens, separator: Tokens, maxLength: number): Tokens =>
  series(
    part,
    fc.array(series(separator, part), { maxLength }).map((rest) => rest.flat()),
  );

const TEXTS = ['a', 'ab', 'ba', 'aba', 'A', '', "it's", '订单', '-- /*', '5', 'true', 'TRUE', 'false'];
const INTEGERS = ['0', '1', '2', '5', '10', '-1', '-5', '05', '+5'];
const LARGE = '2147483647 2147483648 9007199254740992 9007199254740993 9223372036854775807';
const OTHER_NUMBERS = `2.5 5.0 .5 5. 1e1 -0.0 0.0 1e999 -2147483649 9223372036854775808 ${LARGE}`.split(' ');
const ALMOST_NUMBERS = [' 5', '5d', '5L', 'NaN', 'Infinity', '0x10', '0x1p2', '５', '1_0', '1e', '-', '.'];

const numberName = word('n m');
const textName = word('s TAGS $_1 constructor __proto__');
const anyName = mostly(fc.oneof(numberName, textName), word('N absent notes'));
const text = fc.constantFrom(...TEXTS).map((value) => [`'${value.replaceAll("'", "''")}'`]);
const number = mostly(
  series(
    mostly(fc.constant<string[]>([]), word('- +')),
    mostly(word('0 1 2 5 10 5L 2.5 5.0 5. .5 1E1 25e-1'), word(`${LARGE} 9007199254740992.0`)),
  ),
  oneOf('0.0', '1e-400', '- 9223372036854775808'),
  60,
);
const numeric = perhapsBracketed(mostly(number, numberName, 3));
const numericLeft = perhapsBracketed(mostly(numberName, fc.oneof(anyName, number)));
const textLeft = perhapsBracketed(mostly(textName, anyName));
const equality = word('= <>');
const range = mostly(
  oneOf('1 AND 5', '2 AND 2', '- 5 AND 2.5', '.5 AND 10', '0 AND 9007199254740992'),
  fc.oneof(series(numberName, 'AND', numeric), series(numeric, 'AND', numberName)),
  3,
);

const comparison = fc.oneof(
  series(numericLeft, word('< <= > >='), numeric),
  series(numericLeft, word('< <= > >= = <>'), numeric),
  series(numericLeft, optional('NOT'), 'BETWEEN', range),
  series(textLeft, equality, perhapsBracketed(mostly(text, word('TRUE FALSE'), 2))),
  series(mostly(anyName, text, 2), equality, mostly(anyName, fc.oneof(text, number), 2)),
  series(textLeft, optional('NOT'), 'IN (', joined(text, word(','), 6), ')'),
  series(textLeft, optional('NOT'), word('CONTAINS STARTSWITH ENDSWITH'), text),
  series(anyName, 'IS', optional('NOT'), 'NULL'),
);

function condition(depth: number): Tokens {
  const simple = mostly(comparison, series(optional('NOT'), word('TRUE FALSE')), 20);
  if (depth === 0) return simple;
  const nested = series(mostly(optional('NOT'), oneOf('NOT NOT')), '(', condition(depth - 1), ')');
  return joined(mostly(simple, nested, 2), word('AND OR'), depth);
}

const wellFormed = fc.oneof(condition(0), condition(1), condition(3));

/** Slips of the hand: a token is added, dropped or replaced. */
const damaged = fc
  .tuple(
    wellFormed,
    fc.nat(),
    fc.nat(1),
    fc.oneof(
      fc.constant<string[]>([]),
      word(`( ) , AND OR NOT IS NULL TRUE IN BETWEEN = <> < >= - + n 5 'a'`),
      word(`!= == && || LIKE * . ' "a" /* 007 0L 1e999 9223372036854775808 é ;`),
    ),
  )
  .map(([tokens, at, dropped, added]) => {
    const index = at % (tokens.length + 1);
    return [...tokens.slice(0, index), ...added, ...tokens.slice(index + dropped)];
  });

/** Slips of the mind, which a random token seldom makes. */
const mistaken = fc.oneof(
  series('NOT', comparison),
  series(comparison, equality, word('TRUE 5')),
  series(word('TRUE 5'), equality, word('n TRUE')),
  series(numberName, optional('NOT'), 'BETWEEN', number, 'AND', number),
  series(fc.oneof(text, number), oneOf('IS NULL', "CONTAINS 'a'", "IN ( 'a' )")),
  series(word('- +'), comparison),
  series(fc.oneof(anyName, word('NULL')), 'OR', comparison),
);

const blank = mostly(fc.constant(' '), fc.constantFrom('', '\t', '\r\n', '\f', '/* * */', " -- it's\n"), 3);

/** Writes tokens with any blanks that keep them apart, and keywords in either case. */
function written(tokens: Tokens): fc.Arbitrary<string> {
  const styles = fc.array(fc.tuple(blank, fc.boolean()), { minLength: 7, maxLength: 7 });
  const ending = mostly(fc.constant(''), fc.constantFrom(' ', ' -- the end'), 20);
  return fc.tuple(tokens, styles, ending).map(([tokens, styles, ending]) => {
    const pieces = tokens.map((token, index) => {
      const [blank, isLowerCase] = styles[index % styles.length]!;
      const mayTouch = /^[(),=<>]+$/.test(token) || /^[(),=<>]+$/.test(tokens[index - 1] ?? '(');
      const isKeyword = /^[A-Z]{2,}$/.test(token) && token !== 'TAGS';
      return (blank || (mayTouch ? '' : ' ')) + (isKeyword && isLowerCase ? token.toLowerCase() : token);
    });
    return pieces.join('') + ending;
  });
}

export const validExpression = written(wellFormed);
/** Most of these are not valid. */
export const doubtfulExpression = written(mostly(damaged, mistaken, 3));

const numberValue = mostly(
  mostly(fc.constantFrom(...INTEGERS), fc.constantFrom(...OTHER_NUMBERS), 2),
  fc.constantFrom(...ALMOST_NUMBERS, 'a', ''),
  10,
);
const entries = (names: string[], value: fc.Arbitrary<string>) =>
  names.map((name) =>
    mostly(
      value.map((text) => [[name, text]]),
      fc.constant<string[][]>([]),
      5,
    ),
  );

export const messageProperties: fc.Arbitrary<Record<string, string>> = fc
  .tuple(
    ...entries(['n', 'm'], numberValue),
    ...entries(['s', 'TAGS', '$_1', 'constructor', '__proto__'], fc.constantFrom(...TEXTS)),
  )
  .map((all) => Object.fromEntries(all.flat()));
