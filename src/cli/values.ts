// Values as people write them. Each parser refuses what it is not sure of, and says what it expects.
import { InvalidArgumentError } from 'commander';

const DURATION_UNITS: readonly (readonly [RegExp, number])[] = [
  [/^(ms|millis(econds?)?)$/i, 1],
  [/^(s|secs?|seconds?)$/i, 1000],
  // A capital M alone may mean months.
  [/^m$/, 60_000],
  [/^(mins?|minutes?)$/i, 60_000],
  [/^(h|hrs?|hours?)$/i, 3_600_000],
  [/^(d|days?)$/i, 86_400_000],
  [/^(w|weeks?)$/i, 604_800_000],
];

/** Takes `10,000` and `10_000` too. */
export function parseWholeNumber(text: string): number {
  const value = /^(\d+|[1-9]\d{0,2}([,_]\d{3})+)$/.test(text.trim())
    ? Number(text.replace(/[,_]/g, ''))
    : NaN;
  if (Number.isSafeInteger(value)) return value;
  throw new InvalidArgumentError('Expected a whole number.');
}

export function parseCount(text: string): number {
  const value = parseWholeNumber(text);
  if (value >= 1) return value;
  throw new InvalidArgumentError('Expected at least 1.');
}

export function parseBoolean(text: string): boolean {
  if (/^(true|yes|on|1)$/i.test(text.trim())) return true;
  if (/^(false|no|off|0)$/i.test(text.trim())) return false;
  throw new InvalidArgumentError('Expected true or false.');
}

/** In bytes. `GB` is a power of 1000; `GiB` and a bare `G` are powers of 1024. */
export function parseSize(text: string): number {
  const [, amount, prefix = '', suffix = ''] =
    /^(\d+(?:\.\d+)?) *(?:([kmgt])(i?b?)|b)?$/i.exec(text.trim()) ?? [];
  if (amount === undefined) throw new InvalidArgumentError('Expected a size, such as 512MiB or 1.5GB.');
  const base = suffix.toLowerCase() === 'b' ? 1000 : 1024;
  return Math.round(Number(amount) * base ** ['', 'k', 'm', 'g', 't'].indexOf(prefix.toLowerCase()));
}

/** In milliseconds. The unit is required: a retention of "72" must not be read as 72 ms. */
export function parseDuration(text: string): number {
  const totalMs = text
    .trim()
    .split(/(?<=[a-z]) *(?=\d)/i)
    .reduce((sum, part) => {
      const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) *([a-z]+)$/i.exec(part) ?? [];
      return sum + Number(amount) * (DURATION_UNITS.find(([names]) => names.test(unit))?.[1] ?? NaN);
    }, 0);
  if (Number.isFinite(totalMs)) return Math.round(totalMs);
  throw new InvalidArgumentError('Expected a duration with its unit, such as 500ms, 90s, 1h30m or 7d.');
}

/** `first`, `last`, `15m ago`, or an ISO 8601 date or time, which is local unless it names its zone. */
export function parseStartPoint(text: string): 'first' | 'last' | Date {
  if (text === 'first' || text === 'last') return text;
  const ago = /^(.+) ago$/.exec(text.trim())?.[1];
  const date = ago === undefined ? parseIsoTime(text.trim()) : new Date(Date.now() - parseDuration(ago));
  if (date && !Number.isNaN(date.getTime())) return date;
  throw new InvalidArgumentError('Expected first, last, or a time such as 2030-01-31T09:00 or "15m ago".');
}

function parseIsoTime(text: string): Date | undefined {
  const [, day, time = '00:00', zone = ''] =
    /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:?\d\d)?)?$/.exec(text) ?? [];
  // Date reads 30 February as a day in March.
  const isRealDay = day !== undefined && new Date(day).toJSON()?.startsWith(day);
  return isRealDay ? new Date(`${day}T${time}${zone}`) : undefined;
}

/** Collects an option that may be given several times. */
export function repeated(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** The tags that an expression names, in order. None for all messages. */
export function tagsIn(expression: string): string[] {
  const tags = expression.trim() === '*' ? [] : expression.split('||').map((tag) => tag.trim());
  return [...new Set(tags.filter(Boolean))].sort();
}
