// What an idempotent handler committed. Its database lives through every timeline of the log.
import type { Group, History } from '../history.ts';
import { Debts } from './debts.ts';
import { describe, groupBy, type Violation, violation } from './violation.ts';

export function* checkEffects(history: History, { name }: Group): Generator<Violation> {
  const effects = groupBy(history.effects, ({ group, id }) => (group === name ? [id] : []));
  for (const [first, second] of effects.values()) {
    if (second)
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
    if (effects.has(message.id) || waivedIds.has(message.id)) continue;
    yield violation('lost effect', `${name} never applied ${describe(message)}`);
  }
}
