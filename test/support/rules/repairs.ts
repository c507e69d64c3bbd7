// What an operator's repairs added to the log, and what the broker said had become of each message.
import type { Group, History, Stored, Timeline } from '../history.ts';
import { Debts } from './debts.ts';
import { describe, groupBy, type Violation, violation } from './violation.ts';

/** A letter is redriven once, and a replay copies a message once, however often a step is repeated. */
export function* checkCopies(
  { replays }: History,
  timeline: Timeline,
  { name }: Group,
): Generator<Violation> {
  const copies = groupBy([...timeline.log.values()], ({ id, onlyGroup }) => (onlyGroup === name ? [id] : []));
  for (const [id, stored] of copies) {
    const isOriginal = (other: Stored): boolean => other.id === id && other.onlyGroup === undefined;
    const originals = Math.max(1, [...timeline.log.values()].filter(isOriginal).length);
    const letters = timeline.deadLetters.filter((letter) => letter.group === name && letter.id === id);
    const calls = replays.filter(({ group, key }) => group === name && key === stored[0]!.key);
    const allowed = letters.length + calls.length * originals;
    if (stored.length > allowed)
      yield violation('extra copy', `${name} has ${stored.length} copies of ${id}, and asked for ${allowed}`);
  }
}

/** The broker may always say `unknown`. */
export function* checkOutcomes(history: History, { name }: Group): Generator<Violation> {
  const debts = new Debts(history, history.timeline, name);
  for (const { group, position, outcome } of history.outcomes) {
    const message = history.log.get(position);
    if (group !== name || !message) continue;
    const died = debts.isDeadLettered(message);
    const isTrue = {
      handled: debts.hasSucceeded(message, 0),
      filtered: debts.mayBeFiltered(message),
      skipped: debts.isWaived(message),
      deadLettered: died,
      redriven: died,
      purged: died,
      otherGroup: (message.onlyGroup ?? name) !== name,
    }[outcome];
    if (isTrue === false)
      yield violation('false outcome', `${name} is said to have ${outcome} ${describe(message)}`);
  }
}
