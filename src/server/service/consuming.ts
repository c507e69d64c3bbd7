import type { Member } from '../../core/groups/member.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { Granted } from '../../core/lanes/lanes.ts';
import type { MemberRef, Ordering } from '../../model/consuming.ts';
import { OrderMqError } from '../../model/errors.ts';
import type { IndexEntry } from '../../model/log.ts';
import { TagFilter } from '../../model/tag-filter.ts';
import { type CallRequest, ExtraField } from '../../protocol/remoting/calls.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import { encodeDeliveryHead } from '../../protocol/remoting/delivery.ts';
import type { Exchange, Handlers, Reply } from '../remoting/exchange.ts';
import { raiseOffsets, startOffsets } from '../shard/progress.ts';
import type { Shard } from '../shard/shard.ts';
import { tagsInLanes } from '../shard/unfinished.ts';
import { calls, checked, jsonBodyOf, LANE_FETCH_SCHEMA } from './calls.ts';

export const CONSUMING_HANDLERS: Handlers = {
  [RequestCode.fetchLanes]: fetchLanes,
  ...calls({
    async joinGroup(request, { shard, peer }) {
      const { topics, groups, membership } = shard.state;
      const topic = topics.find(request.topic);
      const existing = groups.findSubscription(request.group, request.topic);
      if (existing?.ordering === 'key' && request.ordering === 'queue') await raiseOffsets(shard, existing);
      const offsets =
        topic && !existing?.terms.holdsLog ? await startOffsets(shard, topic, request.from) : [];
      const countDropped =
        existing && (await noteNarrowing(shard, existing, new TagFilter(request.tags), request.startedAtMs));
      const { startedAtMs } = membership.join(
        request,
        topics.find(request.topic) === topic ? offsets : [],
        peer,
      );
      countDropped?.();
      return { startedAtMs };
    },

    async leaveGroup(request, { shard }) {
      shard.state.membership.leave(request);
      const subscription = shard.state.groups.findSubscription(request.group, request.topic);
      const heir = subscription?.filters.heir;
      if (!heir) return;
      const countDropped = await noteNarrowing(shard, subscription, heir.filter, heir.startedAtMs);
      if (subscription.isDeleted || subscription.filters.heir !== heir) return;
      subscription.filters.offer(heir.filter, heir.startedAtMs);
      countDropped?.();
    },

    settleLanes(request, exchange) {
      formerSubscriptionOf(request, 'key', exchange)?.lanes.lateAcks.settle(request.member, request.acks);
      const { subscription, member } = memberOf(request, 'key', exchange);
      subscription.lanes.settle(member, request.acks);
      return {
        resetEpoch: subscription.lanes.table.resetEpoch,
        mixedKeys: !!subscription.topic?.hasMixedKeys,
        logPosition: subscription.logPosition,
      };
    },

    lockQueues(request, exchange) {
      const { subscription, member } = memberOf(request, 'queue', exchange);
      if (request.isClosing) subscription.noteClosing(member);
      member.overruns = new Map(request.overruns);
      const locks = request.queueIds
        .filter((queueId) => subscription.topic?.hasQueue(queueId))
        .flatMap((queueId) => subscription.locks.acquire(member.id, queueId, member.leaseMs) ?? []);
      return {
        grants: locks.map((lock) => subscription.queueFailures.grantOf(lock)),
        members: exchange.shard.state.groups.get(request.group).queueSharers(request.topic),
        logPosition: subscription.logPosition,
      };
    },

    commitQueues(request, exchange) {
      formerSubscriptionOf(request, 'queue', exchange)?.lateCommits.settle(request.member, request.commits);
      const { subscription, member } = memberOf(request, 'queue', exchange);
      for (const { queueId, epoch, offset, release } of request.commits) {
        commitAsHolder(subscription, member, { queueId, epoch, offset });
        if (release) subscription.locks.release(member.id, queueId);
      }
      const held = request.commits.flatMap(
        ({ queueId }) => subscription.locks.heldBy(member.id, queueId) ?? [],
      );
      const grants = held.map((lock) => subscription.queueFailures.grantOf(lock));
      return { grants, logPosition: subscription.logPosition };
    },

    async failQueue(request, exchange) {
      const failed = await entryIfDoubtful(request, exchange);
      const { subscription, member } = memberOf(request, 'queue', exchange);
      const { queueId, attempt, error } = request;
      if (commitAsHolder(subscription, member, request)) {
        // The group may have stopped wanting that message, and the next must not inherit its failure.
        if (failed && !subscription.wants(failed)) subscription.pass(failed, 'filtered');
        else subscription.queueFailures.fail(member, queueId, attempt, error);
      }
      const lock = subscription.locks.heldBy(member.id, queueId);
      return {
        grant: lock && subscription.queueFailures.grantOf(lock),
        logPosition: subscription.logPosition,
      };
    },
  }),
};

/**
 * New tags may leave out messages that the lanes have taken on, which would then drop them uncounted. The result
 * counts those, if what follows it has changed the group's tags.
 */
async function noteNarrowing(
  shard: Shard,
  subscription: Subscription,
  filter: TagFilter,
  startedAtMs: number | 'now' | undefined,
): Promise<(() => void) | undefined> {
  const isNewest = startedAtMs === 'now' || subscription.filters.isNewest(startedAtMs);
  if (!isNewest || filter.covers(subscription.filter)) return undefined;
  const dropped = await tagsInLanes(shard, subscription, (tag) => !filter.matches(tag));
  if (filter.covers(subscription.filter)) return undefined;
  return () => {
    if (subscription.filter.expression !== filter.expression) return;
    for (const [tag, count] of dropped) subscription.counters.countFilteredTag(tag, count, filter);
  };
}

/** The message that a member has failed on, unless the group wants all that this member does. */
async function entryIfDoubtful(
  request: CallRequest<'failQueue'>,
  exchange: Exchange,
): Promise<IndexEntry | undefined> {
  const { subscription, member } = memberOf(request, 'queue', exchange);
  const { topic, filter } = subscription;
  if (!topic || filter.covers(member.filter)) return undefined;
  const [entry] = await exchange.shard.store.catalog.scanQueue(topic.id, request.queueId, request.offset, 1);
  return entry?.offset === request.offset ? entry : undefined;
}

function memberOf(
  ref: MemberRef,
  ordering: Ordering,
  { shard, peer }: Exchange,
): { subscription: Subscription; member: Member } {
  const found = shard.state.membership.hearFrom(ref, peer);
  if (found.subscription.ordering === ordering) return found;
  throw new OrderMqError('ORDERING_CONFLICT', `The member did not join with ordering by ${ordering}`);
}

/** Nothing if it is still a member. */
function formerSubscriptionOf(
  { group, topic, member }: MemberRef,
  ordering: Ordering,
  { shard }: Exchange,
): Subscription | undefined {
  const subscription = shard.state.groups.findSubscription(group, topic);
  return subscription?.ordering === ordering && !subscription.members.has(member) ? subscription : undefined;
}

/** False if the report is stale: from an earlier grant, or overtaken by a later one of the same. */
function commitAsHolder(
  subscription: Subscription,
  member: Member,
  { queueId, epoch, offset }: { queueId: number; epoch: number; offset: number },
): boolean {
  const isCurrent =
    subscription.locks.heldBy(member.id, queueId)?.epoch === epoch && offset >= subscription.floorOf(queueId);
  if (isCurrent && subscription.topic!.hasQueue(queueId)) subscription.commitOffset(queueId, offset);
  return isCurrent;
}

async function fetchLanes(exchange: Exchange): Promise<Reply> {
  const { shard, peer } = exchange;
  const request = checked(LANE_FETCH_SCHEMA, jsonBodyOf(exchange));
  const { subscription, member } = memberOf(request, 'key', exchange);
  const granted = await shard.feederOf(subscription).fetch(member, request, peer);
  // It has renewed the lease, so it waits like any other answer.
  if (!granted) return {};

  const { epoch, runs, messages } = granted;
  const head = encodeDeliveryHead({ epoch, runs, scope: shard.scopeOf(subscription.topic!) });
  const fields = { [ExtraField.logPosition]: subscription.logPosition };
  const grantIsDurable = shard.log.durable();
  const sizeBytes = messages.reduce((sum, message) => sum + message.sizeBytes, 0);
  const { bytes, unreadable } = await peer.whenRoomFor(sizeBytes, async () => {
    const result = await shard.store.reader.read(messages, peer.storeHost);
    await grantIsDurable;
    return result;
  });
  if (unreadable.size === 0) return { fields, body: [head, bytes], isDurable: true };

  for (const error of unreadable.values())
    if (error.code === 'DATA_DAMAGED') shard.logger.error(error.message);
  if (member.lastEpoch === epoch) takeBack(subscription, member, granted, unreadable);
  return {};
}

/** The healthy lanes come again with the next fetch. */
function takeBack(
  { lanes }: Subscription,
  member: Member,
  { epoch, runs, messages }: Granted,
  unreadable: ReadonlyMap<number, OrderMqError>,
): void {
  lanes.revokeAfter(member, epoch - 1);
  let first = 0;
  for (const [lane, count] of runs) {
    const bad = messages.slice(first, (first += count)).find(({ position }) => unreadable.has(position));
    if (bad) lanes.noteUnreadable(lane, bad.position, unreadable.get(bad.position)!);
  }
}
