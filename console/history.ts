// The charts' data. The broker keeps no history, so it starts when the console opens.
import type { Answer } from './api.ts';
import { total } from './format.ts';

export interface Sample {
  readonly atMs: number;
  /** Messages a second since the sample before, by topic. Absent for the first, and after a gap. */
  readonly rates: ReadonlyMap<string, number> | undefined;
  readonly stored: ReadonlyMap<string, number>;
  /** By group. */
  readonly lags: ReadonlyMap<string, number>;
}

export interface Line {
  readonly name: string;
  readonly values: readonly (number | null)[];
}

const KEPT_MS = 15 * 60_000;
/** Longer than the minute to which a browser slows the timers of a hidden tab. */
const GAP_MS = 90_000;
/** Over a shorter time, as after an action's refresh, a rate is mostly noise. */
const STEP_MS_MIN = 1000;
const LINES_MAX = 5;
/** More than one, so that lines do not come and go with each burst. */
const RANKED_SAMPLES = 3;

export function withSample(history: readonly Sample[], overview: Answer<'overview'>): readonly Sample[] {
  const atMs = Date.parse(overview.at);
  const last = history.at(-1);
  if (last && Math.abs(atMs - last.atMs) < STEP_MS_MIN) return history;
  const stored = new Map(overview.topics.map((topic) => [topic.name, topic.stored]));
  const lags = new Map(overview.groups.map((group) => [group.name, group.lag]));
  const kept = history.filter((sample) => sample.atMs < atMs && sample.atMs > atMs - KEPT_MS);
  if (!last || kept.at(-1) !== last) return [...kept, { atMs, rates: undefined, stored, lags }];

  if (atMs - last.atMs > GAP_MS) {
    const gap = { atMs: atMs - 1, rates: undefined, stored, lags: new Map() };
    return [...kept, gap, { atMs, rates: undefined, stored, lags }];
  }
  const rateOf = (topic: string, count: number): number =>
    (Math.max(0, count - (last.stored.get(topic) ?? 0)) * 1000) / (atMs - last.atMs);
  const rates = new Map([...stored].map(([topic, count]) => [topic, rateOf(topic, count)]));
  return [...kept, { atMs, rates, stored, lags }];
}

/** The lines that are highest now, in order of name so that they keep their colours. */
export function linesOf(history: readonly Sample[], field: 'rates' | 'lags'): Line[] {
  const recent = history.slice(-RANKED_SAMPLES);
  const heightOf = (name: string): number => total(recent, (sample) => sample[field]?.get(name) ?? 0);
  return [...(history.at(-1)?.[field]?.keys() ?? [])]
    .map((name) => ({ name, height: heightOf(name) }))
    .sort((a, b) => b.height - a.height)
    .slice(0, LINES_MAX)
    .map(({ name }) => ({ name, values: history.map((sample) => sample[field]?.get(name) ?? null) }))
    .filter(({ values }, rank) => rank === 0 || values.some(Boolean))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}
