import type { Subscription } from '../../../core/groups/subscription.ts';
import type { DeadLetter, Wire } from '../../../model/descriptions.ts';
import { LIMITS } from '../../../model/limits.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { type MessageRecord, Property, SystemFlag } from '../../../model/message.ts';
import { decodeRecords } from '../../../protocol/message/record-list.ts';
import { findOriginalOfLetter } from '../../shard/find-original.ts';
import { endOffset } from '../../shard/queue-offsets.ts';
import { readRecords } from '../../shard/read-records.ts';
import type { Shard } from '../../shard/shard.ts';
import { waitingInQueue } from '../../shard/unfinished.ts';
import { define } from '../definition.ts';
import { needs } from '../rights.ts';
import { groupRef, listLimit, natural } from '../schemas.ts';
import { summarize } from './message-summary.ts';

/** In one step of a redrive, which must be answered in time. */
const LOOKUPS_MS_MAX = 500;

/** A bounded step through the dead letters below `before`. The caller repeats it, with the answer's, until `done`. */
const stepRequest = groupRef.strict().extend({ before: natural.optional() });

export interface DeadLetterPage {
  total: number;
  deadLetters: Wire<DeadLetter>[];
  /** Where those in `total` end. A dead-letter topic that is made again has another id, and the same offsets. */
  end?: { topicId: number; offset: number } | undefined;
}

export interface DeadLetterStep {
  count: number;
  before: number;
  done: boolean;
}

const NONE: DeadLetterStep = { count: 0, before: 0, done: true };

export const DEAD_LETTER_OPERATIONS = {
  /** Those that are neither redriven nor purged, oldest first. */
  listDeadLetters: define({
    schema: groupRef.extend({ limit: listLimit }),
    rights: needs({ group: 'read' }),
    async run({ group, limit }, context): Promise<DeadLetterPage> {
      const subscription = subscriptionOf(context.shard, group);
      const deadLetters: Wire<DeadLetter>[] = [];
      for (const entry of subscription ? await oldest(context.shard, subscription, limit) : []) {
        const { summary, record } = await summarize(context, subscription!.topicName, entry);
        const properties = record?.properties ?? {};
        const topic = context.shard.state.deadLetters.homeOf(group, { properties });
        if (![topic, subscription!.topicName].some((name) => context.access.isAllowed('read', 'topic', name)))
          continue;
        deadLetters.push({
          ...summary,
          topic,
          attempts: Number(properties[Property.deadLetterAttempts]) || 0,
          lastError: properties[Property.deadLetterError],
        });
      }
      const source = subscription?.topic;
      const end = source && { topicId: source.id, offset: source.nextOffset(0) };
      return { total: context.shard.state.deadLetters.countOf(group), deadLetters, end };
    },
  }),

  redriveDeadLetters: define({
    schema: stepRequest,
    rights: needs({ group: 'admin' }),
    async run(request, { shard, access, node: { directory } }): Promise<DeadLetterStep> {
      await directory.refresh();
      const subscription = subscriptionOf(shard, request.group);
      if (!subscription) return NONE;
      // A message that fails again comes back at the end, and must not be redriven for ever.
      const before = boundOf(shard, subscription, request.before);
      let bytes = 0;
      const entries = (await oldest(shard, subscription, LIMITS.batchMessages)).filter(
        ({ offset, sizeBytes }) => offset < before && (bytes += sizeBytes) - sizeBytes < LIMITS.readBytes,
      );
      const records = await withTheirQueues(
        shard,
        request.group,
        decodeRecords(await readRecords(shard.store, entries)),
      );
      if (records.length > 0)
        shard.space.checkRoomForSend(entries.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0));
      // A member can write a dead letter that names any topic as its origin.
      for (const record of records)
        access.check('write', 'topic', shard.state.deadLetters.homeOf(request.group, record));
      // Another redrive may have got there first.
      const fresh = records.filter(
        ({ offset }) => !subscription.isDeleted && offset >= subscription.floorOf(0),
      );
      const isOnlyHere = (topic: string): boolean => directory.sharesElsewhere(topic).length === 0;
      for (const record of fresh) shard.state.deadLetters.redrive(subscription, record, isOnlyHere);
      return { count: fresh.length, before, done: records.length === 0 || subscription.floorOf(0) >= before };
    },
  }),

  purgeDeadLetters: define({
    schema: stepRequest,
    rights: needs({ group: 'admin' }),
    run(request, { shard }): DeadLetterStep {
      const subscription = subscriptionOf(shard, request.group);
      if (!subscription) return NONE;
      const before = boundOf(shard, subscription, request.before);
      const count = Math.max(0, before - subscription.floorOf(0));
      if (count > 0) {
        subscription.setOffsets([[0, before]]);
        shard.logger.warn({ group: request.group, count }, 'An operator purged dead letters');
      }
      return { count, before, done: true };
    },
  }),
};

/** The first letters, at least one. For those that do not name their queue, it is looked up. */
async function withTheirQueues(
  shard: Shard,
  group: string,
  letters: MessageRecord[],
): Promise<MessageRecord[]> {
  const { topics, deadLetters } = shard.state;
  const deadlineMs = shard.clock.steadyMs() + LOOKUPS_MS_MAX;
  const placed: MessageRecord[] = [];
  for (const letter of letters) {
    const topic = topics.find(deadLetters.homeOf(group, letter));
    const isLost = topic && !(Property.deadLetterQueueId in letter.properties);
    const original = isLost ? await findOriginalOfLetter(shard.store, topic, letter) : undefined;
    placed.push(original ? placedAs(letter, original) : letter);
    if (shard.clock.steadyMs() > deadlineMs) break;
  }
  return placed;
}

function placedAs(letter: MessageRecord, { topic, queueId, systemFlags }: MessageRecord): MessageRecord {
  const notes = { [Property.originTopic]: topic, [Property.deadLetterQueueId]: String(queueId) };
  return {
    ...letter,
    properties: { ...letter.properties, ...notes },
    systemFlags: letter.systemFlags | (systemFlags & SystemFlag.orderMask),
  };
}

function subscriptionOf({ state }: Shard, group: string): Subscription | undefined {
  const subscription = state.deadLetters.subscriptionOf(state.groups.get(group).name);
  return subscription?.topic && subscription;
}

function boundOf(shard: Shard, { topic }: Subscription, before = Infinity): number {
  return Math.min(before, endOffset(shard.store.catalog, topic!, 0));
}

async function oldest(shard: Shard, subscription: Subscription, limit: number): Promise<IndexEntry[]> {
  const entries: IndexEntry[] = [];
  for await (const page of waitingInQueue(shard.store, subscription, 0)) {
    entries.push(...page.slice(0, limit - entries.length));
    if (entries.length === limit) break;
  }
  return entries;
}
