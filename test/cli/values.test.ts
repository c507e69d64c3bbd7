import { expect, test } from 'vitest';
import { escapeText } from '../../src/cli/text.ts';
import { parseDuration, parseSize, parseStartPoint, parseWholeNumber } from '../../src/cli/values.ts';

test.for([
  ['4096', 4096],
  ['4096 B', 4096],
  ['64k', 65_536],
  ['512MiB', 536_870_912],
  ['2Gi', 2_147_483_648],
  ['1.5 GB', 1_500_000_000],
  ['1tb', 1e12],
])('the size %s', ([text, bytes]) => expect(parseSize(text)).toBe(bytes));

test.for([
  ['500ms', 500],
  ['90 seconds', 90_000],
  ['1h30m', 5_400_000],
  ['1h 30min', 5_400_000],
  ['1.5H', 5_400_000],
  ['7 days', 604_800_000],
])('the duration %s', ([text, ms]) => expect(parseDuration(text)).toBe(ms));

test('times are local unless they name a zone', () => {
  expect(parseStartPoint('2030-01-31')).toEqual(new Date(2030, 0, 31));
  expect(parseStartPoint('2030-01-31 09:05')).toEqual(new Date(2030, 0, 31, 9, 5));
  expect(parseStartPoint('2030-01-31T09:00:00.250+08:00')).toEqual(new Date('2030-01-31T01:00:00.250Z'));
  expect((Date.now() - parseStartPoint('2h ago')) / 3_600_000).toBeCloseTo(2, 1);
});

test('what could be misread is refused', () => {
  const refusals = [
    [parseSize, ['', 'GB', '1,5GB', '-1G', '10 GX', '1e9']],
    [parseDuration, ['', '72', '1M', '1h30', '3 months', '-5m', '1,5h']],
    [parseWholeNumber, ['', '1.5', '1,5', '0x10', '1e3', '-1', '9007199254740993']],
    [parseStartPoint, ['01/02/2030', '2030-02-30', '2030-13-01', '2030-01-31T25:00', '5', 'yesterday']],
  ];
  for (const [parse, texts] of refusals) {
    for (const text of texts) expect(() => parse(text), text).toThrow('Expected');
  }
  expect(parseWholeNumber('2,000,000')).toBe(2_000_000);
});

test('text is escaped for the terminal, and any script is left alone', () => {
  expect(escapeText('a\x1b[2J\n\x9b\x7f\u202e\u2066\u2028\ud800')).toBe(
    String.raw`a\u001b[2J\n\u009b\u007f\u202e\u2066\u2028\ud800`,
  );
  expect(escapeText('订单 טוב 👩‍👧')).toBe('订单 טוב 👩‍👧');
});
