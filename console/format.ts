import { language } from './words/language.ts';

const TIME_UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1000],
] as const;

const whole = new Intl.NumberFormat(language, { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat(language, { maximumFractionDigits: 1 });
const compact = new Intl.NumberFormat(language, { notation: 'compact', maximumSignificantDigits: 3 });
const percent = new Intl.NumberFormat(language, { style: 'percent', maximumFractionDigits: 1 });
const relative = new Intl.RelativeTimeFormat(language);
const clock = new Intl.DateTimeFormat(language, { timeStyle: 'medium', hourCycle: 'h23' });
const moment = new Intl.DateTimeFormat(language, {
  month: 'short',
  day: 'numeric',
  hour: '2-digit',
  minute: '2-digit',
  second: '2-digit',
  fractionalSecondDigits: 3,
  hourCycle: 'h23',
});

export const formatNumber = (value: number): string => (value < 100 ? tenths : whole).format(value);
export const formatCompact = (value: number): string => compact.format(value);
export const formatShare = (share: number): string => percent.format(share);
export const formatClock = (atMs: number): string => clock.format(atMs);
export const formatMoment = (at: string): string => moment.format(new Date(at));

/** As in "5 minutes ago" and "in 12 seconds". */
export function formatFromNow(at: string): string {
  const aheadMs = Date.parse(at) - Date.now();
  const [unit, unitMs] = largestUnitIn(Math.abs(aheadMs));
  return spaced(relative.format(Math.trunc(aheadMs / unitMs), unit));
}

/** As in "45 seconds" and "5 minutes". */
export function formatDuration(durationMs: number): string {
  const [unit, unitMs] = largestUnitIn(durationMs);
  return formatIn(unit, Math.trunc(durationMs / unitMs));
}

/** A setting, which is not rounded: "36 hours", and not "1 day". */
export function formatExactly(durationMs: number): string {
  const [unit, unitMs] = TIME_UNITS.find(
    ([, sizeMs]) => durationMs >= sizeMs && durationMs % sizeMs === 0,
  ) ?? ['millisecond', 1];
  return formatIn(unit, durationMs / unitMs);
}

function formatIn(unit: string, count: number): string {
  return spaced(new Intl.NumberFormat(language, { style: 'unit', unit, unitDisplay: 'long' }).format(count));
}

/** As the console's Chinese has it, between a digit and a character. */
function spaced(text: string): string {
  return text.replace(/\d(?=\p{Script=Han})/u, '$& ');
}

function largestUnitIn(durationMs: number): (typeof TIME_UNITS)[number] {
  return TIME_UNITS.find(([, sizeMs]) => durationMs >= sizeMs) ?? TIME_UNITS[3];
}

export function total<Item>(items: Iterable<Item>, valueOf: (item: Item) => number): number {
  return [...items].reduce((sum, item) => sum + valueOf(item), 0);
}
