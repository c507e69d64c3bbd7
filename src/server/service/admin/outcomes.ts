// What became of a message, for one group.
import * as z from 'zod';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { MessageOutcome } from '../../../model/descriptions.ts';
import { OrderMqError } from '../../../model/errors.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { judgeFirst } from '../../shard/page-reader.ts';
import type { Shard } from '../../shard/shard.ts';
import { define } from '../definition.ts';
import { needs } from '../rights.ts';
import { natural, subscriptionRef } from '../schemas.ts';

export const OUTCOME_OPERATIONS = {
  explainMessages: define({
    schema: subscriptionRef.strict().extend({ positions: z.array(natural).max(1000) }),
    rights: needs({ topic: 'read', group: 'read' }),
    async run({ group, topic, positions }, { shard }): Promise<{ outcomes: MessageOutcome[] }> {
      const subscription = shard.state.groups.getSubscription(group, topic);
      const outcomes: MessageOutcome[] = [];
      for (const position of positions) outcomes.push(await outcomeAt(shard, subscription, position));
      return { outcomes };
    },
  }),
};

async function outcomeAt(
  shard: Shard,
  subscription: Subscription,
  position: number,
): Promise<MessageOutcome> {
  const entry = await shard.store.catalog.entryAt(position);
  if (!entry || entry.topicId !== subscription.topic?.id) return 'unknown';
  const demand = { needsProperties: () => subscription.filter.needsProperties };
  const outcome = await judgeFirst(shard.store, [entry], demand, ([judged]) => judge(subscription, judged!));
  return typeof outcome === 'number' ? outcomeOfLetter(shard, subscription.group, outcome) : outcome;
}

/** A number is the position of its dead letter. */
function judge(subscription: Subscription, entry: IndexEntry): MessageOutcome | number {
  if (!subscription.isAddressedBy(entry)) return 'otherGroup';
  // Its members keep their own offsets.
  if (!subscription.terms.holdsLog) return 'unknown';
  const isFinished = subscription.isFinished(entry);
  const noted = isFinished ? subscription.outcomes.of(entry) : undefined;
  if (noted !== undefined && noted !== 'resetPast') return noted;
  if (entry.properties instanceof OrderMqError) return isFinished ? 'unknown' : 'unfinished';
  if (!subscription.filter.matches(entry)) return 'filtered';
  if (!isFinished) return 'unfinished';
  return noted ? 'skipped' : 'handled';
}

async function outcomeOfLetter(
  { store, state }: Shard,
  group: string,
  position: number,
): Promise<MessageOutcome> {
  // It has only just died.
  if (position >= store.catalog.end) return 'deadLettered';
  const letter = await store.catalog.entryAt(position);
  const letters = state.deadLetters.subscriptionOf(group);
  if (!letter || !letters || letter.topicId !== letters.topic?.id) return 'unknown';
  if (!letters.isFinished(letter)) return 'deadLettered';
  const outcome = letters.outcomes.of(letter);
  return outcome === 'redriven' || outcome === 'purged' ? outcome : 'unknown';
}
