// The charts' data. The broker keeps no history, so it starts when the console opens.
import type { Answer } from './api.ts';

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

/** The lines that have reached highest, in order of name so that they keep their colours. */
export function linesOf(history: readonly Sample[], field: 'rates' | 'lags'): Line[] {
  const peaks = new Map<string, number>();
  for (const sample of history) {
    for (const [name, value] of sample[field] ?? []) peaks.set(name, Math.max(value, peaks.get(name) ?? 0));
  }
  const names = [...peaks].sort((a, b) => b[1] - a[1]).map(([name]) => name);
  return names
    .slice(0, LINES_MAX)
    .sort()
    .map((name) => ({ name, values: history.map((sample) => sample[field]?.get(name) ?? null) }));
}
