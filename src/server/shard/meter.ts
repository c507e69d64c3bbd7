export interface Counts {
  /** How often something was counted. */
  events: number;
  messages: number;
  bytes: number;
}

export interface Reading extends Readonly<Counts> {
  /** The time that the counts cover: the window, less what its newest slice has yet to run. */
  readonly seconds: number;
}

/** Each is counted in slices, and forgets a whole slice at a time. */
const WINDOWS = {
  tenSeconds: { sliceMs: 2000, slices: 5 },
  minute: { sliceMs: 10_000, slices: 6 },
  tenMinutes: { sliceMs: 100_000, slices: 6 },
  hour: { sliceMs: 600_000, slices: 6 },
  day: { sliceMs: 3_600_000, slices: 24 },
} as const;

export type Window = keyof typeof WINDOWS;

/** Over less, a single message would pass for a high rate. */
const SHORTEST_MS = 1000;

/** Counts messages, in all and of late. Its times are milliseconds since counting began. */
export class Meter {
  readonly total: Counts = { events: 0, messages: 0, bytes: 0 };
  /** For each window, what the totals were as each slice with an event began. Oldest first. */
  readonly #marks = Object.entries(WINDOWS).map(([window, size]) => ({
    window,
    ...size,
    before: [] as (Counts & { slice: number })[],
  }));

  add(nowMs: number, messages: number, bytes: number): void {
    const { total } = this;
    for (const { sliceMs, slices, before } of this.#marks) {
      const slice = Math.floor(nowMs / sliceMs);
      if (before.at(-1)?.slice === slice) continue;
      before.push({ slice, ...total });
      while (before[0]!.slice <= slice - slices) before.shift();
    }
    total.events++;
    total.messages += messages;
    total.bytes += bytes;
  }

  read(nowMs: number, window: Window): Reading {
    const { total } = this;
    const { sliceMs, slices, before } = this.#marks.find((marks) => marks.window === window)!;
    const firstSlice = Math.max(0, Math.floor(nowMs / sliceMs) - slices + 1);
    const start = before.find(({ slice }) => slice >= firstSlice) ?? total;
    return {
      events: total.events - start.events,
      messages: total.messages - start.messages,
      bytes: total.bytes - start.bytes,
      seconds: Math.max(SHORTEST_MS, nowMs - firstSlice * sliceMs) / 1000,
    };
  }
}
