// What an idempotent handler committed. Its database lives through every timeline of the log.
import type { Group, History, Timeline } from '../history.ts';
import { Debts } from './debts.ts';
import { describe, groupBy, type Violation, violation } from './violation.ts';

export function* checkEffects(history: History, { name }: Group): Generator<Violation> {
  const effects = groupBy(history.effects, ({ group, id }) => (group === name ? [id] : []));
  const unpinnedIds = unpinnedDeadLetters(history, name);
  for (const [id, [first, second]] of effects) {
    if (second && !wasSentAgain(history, id))
      yield violation(
        'double effect',
        `${name} applied ${describe(first!)}, and again at ${second.position}`,
      );
  }

  const allDebts = history.timelines.map((timeline) => new Debts(history, timeline, name));
  const waivedIds = new Set(
    allDebts.flatMap((debts) =>
      debts.messages.filter((message) => debts.isWaived(message)).map(({ id }) => id),
    ),
  );
  for (const message of allDebts.at(-1)!.messages) {
    if (effects.has(message.id) || waivedIds.has(message.id) || unpinnedIds.has(message.id)) continue;
    yield violation('lost effect', `${name} never applied ${describe(message)}`);
  }
}

/** Its consumer vanished before the last attempt reached the store, which so never heard that it left its lane. */
function unpinnedDeadLetters({ timelines, pins }: History, name: string): Set<string> {
  const letters = timelines.flatMap(({ deadLetters }) => deadLetters);
  const unpinned = letters.filter(
    ({ group, id, isForCrash }) => group === name && isForCrash && !pins.has(`${name} ${id}`),
  );
  return new Set(unpinned.map(({ id }) => id));
}

/** It was stored, and the files went back before its producer heard so. Neither end can know that it had been. */
function wasSentAgain({ sends, timelines }: History, id: string): boolean {
  const has = ({ log, held }: Timeline): boolean =>
    [...log.values()].some((stored) => stored.id === id) || [...held.values()].includes(id);
  const { settledAt, isRepeated } = sends.get(id)!;
  const storedAt = timelines.find(has)?.startedAt ?? Infinity;
  return timelines.some(
    ({ startedAt, isRestored }) =>
      (!isRestored || isRepeated) && storedAt < startedAt && startedAt < settledAt,
  );
}
