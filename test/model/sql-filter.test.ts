import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { LIMITS } from '../../src/model/limits.ts';
import { SqlFilter } from '../../src/model/sql92/sql-filter.ts';
import { seeded } from '../support/seeded.ts';
import { doubtfulExpression, messageProperties, validExpression } from '../support/sql92-cases.ts';

function refusalOf(text: string): string | undefined {
  try {
    new SqlFilter(text);
    return undefined;
  } catch (error) {
    expect(error).toMatchObject({ name: 'OrderMqError', code: 'INVALID_ARGUMENT' });
    return (error as Error).message;
  }
}

/** Tells the four results apart by `matches` alone. */
function truthOf(text: string, properties: Record<string, string>): string {
  const matches = (text: string) => new SqlFilter(text).matches(properties);
  if (matches(text)) return 'true';
  if (matches(`NOT (${text})`)) return 'false';
  return matches(`${text} OR TRUE`) ? 'unknown' : 'error';
}

describe('meaning', () => {
  const message = {
    TAGS: 'paid',
    n: '05',
    price: '2.5',
    s: "it's",
    empty: '',
    flag: 'True',
    id: '9007199254740993',
  };
  const CASES = {
    true: [
      "TAGS = 'paid' and n <> 4",
      'n = 5 AND n = 5.0 AND 5 = n AND n >= 5L AND n <= +5 AND n > -6 AND n < 1e1',
      'price > 2 AND price < n AND price BETWEEN 2.5 AND 2.5 AND n NOT BETWEEN 0.0 AND price',
      'id = 9007199254740993 AND id > 9007199254740992 AND id > 9007199254740992.0 AND id > 5',
      'id BETWEEN -9223372036854775808 AND 9223372036854775807',
      "s IN ('a', 'it''s') AND s NOT IN ('a')",
      "s CONTAINS 't' AND s STARTSWITH 'i' AND s ENDSWITH 's' AND s NOT CONTAINS 'x'",
      'flag = TRUE AND s = FALSE',
      'gone IS NULL AND empty IS NOT NULL',
      'TRUE OR FALSE AND FALSE',
      'gone = 1 OR n = 5',
      'n = 5 OR s > 1',
      'gone = lost',
      'n <> gone',
    ],
    false: [
      "TAGS = 'Paid'",
      "n = '5'",
      'n < 5 OR n > 5',
      'id = 9007199254740992',
      "s STARTSWITH 't' OR s ENDSWITH 't'",
      "gone CONTAINS 'a' OR gone NOT CONTAINS 'a' OR s CONTAINS '' OR s NOT CONTAINS ''",
      'gone = 1 AND n = 4',
      'n = 4 AND s > 1',
      '(TRUE OR FALSE) AND FALSE',
    ],
    unknown: [
      "tags = 'paid'",
      'gone <> 1',
      'n > gone',
      "gone NOT IN ('a')",
      'gone NOT BETWEEN 1 AND 2',
      'gone = TRUE',
    ],
    error: ['s > 4', 'empty = 0', 's <> 4', 's > 4 OR n = 5', 'NOT (s > 4)', 'n < s'],
  };
  for (const [truth, texts] of Object.entries(CASES)) {
    test.for(texts)(`${truth}: %s`, (text) => expect(truthOf(text, message)).toBe(truth));
  }

  test.for([' 5', '5\n', '0x5', '5d', 'NaN', 'Infinity', '５'])('%j is not a number', (n) => {
    expect(truthOf('n > 0', { n })).toBe('error');
  });

  test.for(['constructor', '__proto__', 'toString'])('%s is only a name', (name) => {
    expect(truthOf(`${name} IS NULL`, {})).toBe('true');
    expect(truthOf(`${name} = 'a'`, Object.fromEntries([[name, 'a']]))).toBe('true');
  });
});

describe('the canonical text', () => {
  test('drops what carries no meaning', () => {
    const filter = new SqlFilter(
      "((a)=+5l/* c */and(b in('y','x','y')and not(c is not null)))or(d>.5 or false)--e",
    );
    expect(filter.expression).toBe("a = 5 AND b IN ('x', 'y') AND NOT (c IS NOT NULL) OR d > .5 OR FALSE");
    expect([...filter.propertyNames]).toEqual(['a', 'b', 'c', 'd']);
  });

  test('parses to the same filter, which reads only the properties that it names', () => {
    const property = fc.property(validExpression, messageProperties, (text, properties) => {
      const filter = new SqlFilter(text);
      const named = Object.entries(properties).filter(([name]) => filter.propertyNames.has(name));
      expect(new SqlFilter(filter.expression).expression).toBe(filter.expression);
      expect(truthOf(filter.expression, Object.fromEntries(named))).toBe(truthOf(`${text}\n`, properties));
    });
    fc.assert(property, seeded(500));
  });
});

describe('a refusal', () => {
  test.for([
    ['a != 1', 'column 3 ("!= 1"). Write <>'],
    ['a == 1', 'column 3 ("== 1"). Write ='],
    ["a like 'x%'", `column 3 ("like 'x%'"). There is no LIKE`],
    ["a NOT LIKE 'x'", `column 7 ("LIKE 'x'"). There is no LIKE`],
    ['a = "x"', 'column 5 ("\\"x\\""). Write text in single quotes'],
    ['a = 1 && b = 2', 'column 7 ("&& b = 2"). Write AND'],
    ['paid || sent', `column 6 ("|| sent"). Write OR, or for tags TAGS IN`],
    ['a = NULL', 'column 5 ("NULL"). Write IS NULL'],
    ['NOT a = 1', 'column 1 ("NOT a = 1"). Write brackets after NOT'],
    ['a + 1 = 2', 'column 3 ("+ 1 = 2"). There is no arithmetic'],
    ['a.b = 1', 'column 2 (".b = 1"). A name has only'],
    ["a = 'it''s", `column 5 ("'it''s"). The text has no closing quote`],
    ['a = 1 /* b', 'column 7 ("/* b"). The comment has no closing'],
    ["a > 'x'", `column 5 ("'x'"). Expected a name or a number`],
    ['a IN (5)', 'column 7 ("5)"). Expected text in single quotes'],
    ['a BETWEEN 6 AND 1', 'column 11 ("6 AND 1"). Write the lower bound first'],
    ['a = 007', 'column 5 ("007"). Write an integer without leading zeros'],
    ['a = 9223372036854775808', 'column 5 ("9223372036854775808"). The number does not fit'],
    ['a = 1e999', 'column 5 ("1e999"). The number does not fit'],
    ['a = 1 b = 2', 'column 7 ("b = 2"). Expected AND, OR or the end'],
    ['(a = 1', 'column 7 (its end). Expected AND, OR or )'],
    ['paid', 'column 5 (its end). Expected a comparison'],
    ['', 'column 1 (its end). Expected a name'],
    ['*', 'write TRUE'],
    ["a = 1 AND\nb = '😀' \u001b", 'line 2, column 9 ("\\u001b")'],
  ])('of %j says: %s', ([text, words]) => {
    expect(refusalOf(text!)).toContain(words);
  });

  test('always names a place', () => {
    const property = fc.property(fc.oneof(doubtfulExpression, fc.string({ unit: 'binary' })), (text) => {
      expect(refusalOf(text) ?? 'column 1 (').toMatch(/column \d+ \(/);
    });
    fc.assert(property, seeded(1000));
  });
});

describe('limits', () => {
  const repeated = (count: number, item: (index: number) => string, separator: string) =>
    Array.from({ length: count }, (_, index) => item(index)).join(separator);

  test.for<[string, number, (size: number) => string]>([
    ['bytes', LIMITS.sqlExpressionBytes, (size) => `a = '订${'x'.repeat(size - 9)}'`],
    ['bytes once spaced', LIMITS.sqlExpressionBytes, (size) => `a='${'x'.repeat(size - 6)}'`],
    ['brackets', LIMITS.sqlDepth, (size) => `${'a = 1 AND (b = 1 OR '.repeat(size)}TRUE${')'.repeat(size)}`],
    ['NOTs', LIMITS.sqlDepth, (size) => `${'NOT '.repeat(size)}TRUE`],
    ['comparisons', LIMITS.sqlComparisons, (size) => repeated(size, (n) => `(a = ${n})`, ' OR ')],
    ['values', LIMITS.sqlListValues, (size) => `a IN (${repeated(size, (n) => `'${n}'`, ',')})`],
  ])('%s: %i are accepted, and one more is refused', ([, limit, make]) => {
    expect(refusalOf(new SqlFilter(make(limit)).expression)).toBeUndefined();
    expect(refusalOf(make(limit + 1))).toContain(`over ${limit}`);
  });

  test.for(['(', 'NOT ', '- ', "'", "'a", '/*', '/**/', '1', '1.', ' ', 'TRUE OR '])(
    'the longest run of %j is refused without overflowing the stack',
    (piece) => {
      expect(refusalOf(piece.repeat(LIMITS.sqlExpressionBytes / piece.length))).toMatch(/column \d+/);
    },
  );

  test('the longest property is compared as a number', () => {
    const digits = '0'.repeat(LIMITS.propertiesBytes - 20);
    expect(truthOf('n = 9007199254740993', { n: `${digits}9007199254740993` })).toBe('true');
    expect(truthOf('n > 1', { n: `1${digits}` })).toBe('true');
    expect(truthOf('n > 1', { n: `1${digits}x` })).toBe('error');
  });
});
