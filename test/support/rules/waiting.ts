// A message that a handler has put off with `RetryLater` does not come early, to any member.
import type { Attempt, Group, History } from '../history.ts';
import { describe, type Violation, violation } from './violation.ts';

/** The broker and the timers count whole milliseconds. */
const ROUNDING_MS = 2;

export function* checkWaits({ attempts, cutOffAt }: History, { name }: Group): Generator<Violation> {
  const latest = new Map<number, Attempt>();
  for (const attempt of attempts.filter(({ group }) => group === name)) {
    const previous = latest.get(attempt.position);
    latest.set(attempt.position, attempt);
    // A batch is split first, and what is in it asks again alone.
    if (previous?.waitsUntilMs === undefined || previous.batch !== undefined) continue;
    const mayBeUnheard = (cutOffAt.get(previous.consumer) ?? 0) > previous.startedAt;
    const earlyMs = previous.waitsUntilMs - attempt.startedAtMs;
    if (earlyMs > ROUNDING_MS && !mayBeUnheard)
      yield violation(
        'early retry',
        `${attempt.consumer} got ${describe(attempt)} ${Math.round(earlyMs)} ms early`,
      );
  }
}
