/** One run of a handler over a message whose body is "<key> <number>". A key's numbers count up from 0. */
export interface Handling {
  body: string;
  queueId: number;
  startedAtMs: number;
  endedAtMs: number;
}

/**
 * Describes each time that a key skipped ahead, or was in two handlers at once. Going back is allowed, since
 * delivery is at least once; the replay must be in order too.
 */
export function orderViolations(handlings: Handling[]): string[] {
  const violations: string[] = [];
  const lastOfKey = new Map<string, { number: number; endedAtMs: number }>();
  for (const { body, startedAtMs, endedAtMs } of handlings.toSorted(
    (a, b) => a.startedAtMs - b.startedAtMs,
  )) {
    const [key, digits] = body.split(' ');
    const number = Number(digits);
    const last = lastOfKey.get(key) ?? { number: -1, endedAtMs: 0 };
    if (number > last.number + 1) violations.push(`${body} came after ${last.number}`);
    if (startedAtMs < last.endedAtMs) violations.push(`${body} started while ${last.number} ran`);
    lastOfKey.set(key, { number, endedAtMs });
  }
  return violations;
}
