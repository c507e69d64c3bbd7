import type { Group } from '../../core/groups/group.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import { NO_TAG } from '../../core/groups/subscription-counters.ts';
import type { GroupSummary, MemberDescription, SubscriptionDescription } from '../../model/descriptions.ts';
import { deadLetterTopicOf, isRetryTopic } from '../../model/names.ts';
import type { Handlers } from '../remoting/exchange.ts';
import { endOffset, lagOf, raiseOffsets } from '../shard/progress.ts';
import { previewReset, resetGroup } from '../shard/reset.ts';
import type { Shard } from '../shard/shard.ts';
import { calls } from './calls.ts';

export const GROUP_HANDLERS: Handlers = calls({
  async listGroups(_, { shard, access }) {
    const groups: GroupSummary[] = [];
    for (const group of shard.state.groups) {
      if (!access.canSee('group', group.name)) continue;
      const subscriptions = shownSubscriptions(group);
      let lag = 0;
      for (const subscription of subscriptions) lag += await lagOf(shard, subscription);
      groups.push({
        name: group.name,
        topics: subscriptions.map(({ topicName }) => topicName),
        members: group.memberCount,
        lag,
      });
    }
    return { groups };
  },

  async describeGroup({ group: name }, { shard }) {
    const group = shard.state.groups.get(name);
    const topics: SubscriptionDescription[] = [];
    for (const subscription of shownSubscriptions(group))
      topics.push(await describeSubscription(shard, subscription));
    return {
      name,
      members: describeMembers(group),
      refused: [...group.refused].map(([{ address }, { member, error }]) => ({
        id: member.id,
        address,
        reason: error.message,
      })),
      topics,
      deadLetters: shard.state.deadLetters.countOf(name),
    };
  },

  resetGroup: (request, { shard }) => resetGroup(shard, request),
  previewReset: (request, { shard }) => previewReset(shard, request),
  deleteGroup: ({ group }, { shard }) => shard.state.groups.delete(group),
});

/** Leaves out the group's own retry and dead-letter topics, while there is nothing to say of them. */
export function shownSubscriptions({ name, subscriptions }: Group): Subscription[] {
  return [...subscriptions.values()].filter(({ topicName, topic, members, counters }) => {
    if (isRetryTopic(topicName)) return (topic?.nextOffset(0) ?? 0) > 0;
    return topicName !== deadLetterTopicOf(name) || members.size + counters.expired > 0;
  });
}

function describeMembers({ stockMembers, subscriptions }: Group): MemberDescription[] {
  const stock = [...stockMembers.values()].map(({ id, link, language, filters }) => {
    return {
      id,
      address: link.address,
      client: language,
      topics: [...filters.keys()].filter((topic) => !isRetryTopic(topic)),
    };
  });
  const ours = [...subscriptions.values()].flatMap(({ members, topicName }) =>
    [...members.values()].map(({ id, link }) => {
      return { id, address: link?.isOpen ? link.address : undefined, client: 'ordermq', topics: [topicName] };
    }),
  );
  return [...ours, ...stock];
}

export async function describeSubscription(
  shard: Shard,
  subscription: Subscription,
): Promise<SubscriptionDescription> {
  await raiseOffsets(shard, subscription);
  const lag = await lagOf(shard, subscription);
  const { topic, topicName, terms, counters, locks } = subscription;
  const { filtered, skipped, deadLettered, expired } = counters;
  return {
    topic: topicName,
    tags: terms.tags,
    ordering: terms.ordering,
    lag,
    filtered,
    filteredTags: [...counters.filteredTags].map(([tag, { count, by }]) => ({
      tag: tag === NO_TAG ? undefined : tag,
      count,
      by,
    })),
    skipped,
    deadLettered,
    expired,
    lanes: countLanes(subscription),
    queues: (topic?.queueIds ?? []).map((queueId) => ({
      topic: topicName,
      brokerName: shard.name,
      queueId,
      committed: subscription.floorOf(queueId),
      maxOffset: endOffset(shard, topic!, queueId),
      holder: locks.on(queueId)?.holder,
    })),
  };
}

function countLanes({
  ordering,
  lanes,
  queueFailures,
  topic,
  floorOf,
}: Subscription): SubscriptionDescription['lanes'] {
  if (ordering === 'queue') {
    const parked = queueFailures.queueIds('parked').length;
    const unfinished =
      topic?.queueIds.filter((queueId) => floorOf(queueId) < topic.nextOffset(queueId)).length ?? 0;
    return { unfinished, failing: queueFailures.queueIds().length - parked, parked, limitReached: false };
  }
  const counts = {
    unfinished: lanes.table.size,
    failing: 0,
    parked: 0,
    limitReached: lanes.scanner.isAtLimit,
  };
  for (const { failure } of lanes.table)
    if (failure) counts[failure.state === 'parked' ? 'parked' : 'failing']++;
  return counts;
}
