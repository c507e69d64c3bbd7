// What the broker lets go of by itself: old messages, and groups that nobody runs.
import type { History, Timeline } from '../history.ts';
import { describe, type Violation, violation } from './violation.ts';

/** A topic's own retention holds against the broker's age, its size limit and a full disk. */
export function* checkRetention({ deletions, log }: Timeline, retentionMs: number): Generator<Violation> {
  for (const { position, wallMs } of deletions) {
    const message = log.get(position)!;
    const ageMs = wallMs - message.storedAtMs!;
    if (ageMs < retentionMs)
      yield violation(
        'early deletion',
        `${describe(message)} was deleted after ${ageMs} of ${retentionMs} ms`,
      );
  }
}

/** Only the time in which a broker led counts against a group. */
export function* checkExpiries(
  { visits, outages }: History,
  { expiries }: Timeline,
  expireAfterMs: number,
): Generator<Violation> {
  for (const { group, at, atMs } of expiries) {
    const earlier = visits.filter((visit) => visit.group === group && visit.answeredAt < at);
    const usedAtMs = Math.max(0, ...earlier.map(({ calledAtMs }) => calledAtMs));
    const downMs = outages.reduce(
      (sum, { fromMs, untilMs }) => sum + Math.max(0, Math.min(untilMs, atMs) - Math.max(fromMs, usedAtMs)),
      0,
    );
    const idleMs = atMs - usedAtMs - downMs;
    if (idleMs < expireAfterMs)
      yield violation('early expiry', `${group} expired after ${Math.floor(idleMs)} of ${expireAfterMs} ms`);
  }
}
