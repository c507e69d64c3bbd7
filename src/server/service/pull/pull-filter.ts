// Which messages a pull is given, which it passes for good, and at which it must stop.
//
// A stock client filters each answer again, by the tags that it had when it asked, and then commits past what
// it dropped. So a message that its group wants may go only to a pull that is sure to accept it.
import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import { TagFilter } from '../../../model/tag-filter.ts';
import type { RequestContext } from '../context.ts';
import type { Client } from '../context.ts';
import type { QueueReader } from './queue-reader.ts';

export type Verdict = 'deliver' | 'pass' | 'stop';

export interface NamedTags {
  /** If the pull names its own. */
  readonly tags: string | undefined;
  /** The client's number for the tags that it pulls with, or 0. */
  readonly tagsVersion: number;
}

export interface PullFilter {
  /** What a message that is passed is counted against. */
  readonly tags: TagFilter;
  judge(tag: string | undefined): Verdict;
}

/** The tags that each connected pull consumer last named, where no heartbeat declares them. */
const namedTags = new WeakMap<Subscription, Map<Client, TagFilter>>();

/** Gives a function, since the group's tags can change while a pull is held. Nothing if too little is known. */
export function pullFilterOf(
  context: RequestContext,
  request: QueueReader & NamedTags,
  subscription: Subscription,
  kind: StockMember['kind'],
  member: StockMember | undefined,
): (() => PullFilter) | undefined {
  const named = request.tags === undefined ? undefined : new TagFilter(request.tags);
  const own = named ?? member?.filters.get(subscription.topicName);
  const declared = member?.declared.get(subscription.topicName);
  if (own && member && declared !== undefined && !subscription.stockTags.of(member.id)) {
    // The topic was made again since its last heartbeat.
    const { stockMembers } = context.shard.state.groups.get(subscription.group);
    subscription.stockTags.declare(member.id, member.filters.get(subscription.topicName)!, stockMembers);
  }

  if (!own)
    return subscription.terms.holdsLog ? () => strangerFilter(subscription, request.queueId) : undefined;
  if (kind !== 'push')
    return readerFilter(
      context,
      subscription,
      own,
      kind === 'pull' && request.isStock,
      declared !== undefined,
    );
  const lead = request.tagsVersion && declared ? request.tagsVersion - declared : 0;
  return () => {
    const { filter } = subscription;
    return {
      tags: filter,
      judge(tag) {
        // Older than the heartbeat, it may accept less than that says. Newer, it may want more.
        if (lead < 0 && !named) return 'stop';
        if (!filter.matches(tag)) return lead > 0 ? 'stop' : 'pass';
        return own.matches(tag) ? 'deliver' : 'stop';
      },
    };
  };
}

/**
 * For a push consumer that has reconnected, and sent no heartbeat yet. It is one of those that the group had,
 * though it may want more by now, and so is left to filter for itself.
 */
function strangerFilter({ filter, locks, stockTags }: Subscription, queueId: number): PullFilter {
  const holders = stockTags.of(locks.on(queueId)?.holder ?? '');
  const suspects = holders ? [holders] : stockTags.all;
  return {
    tags: filter,
    judge: (tag) => (!filter.matches(tag) || suspects.every((own) => own.matches(tag)) ? 'deliver' : 'stop'),
  };
}

/** For pull and broadcasting consumers, which get whatever they name. */
function readerFilter(
  { client, shard }: RequestContext,
  subscription: Subscription,
  own: TagFilter,
  isStockPull: boolean,
  isDeclared: boolean,
): () => PullFilter {
  const pullFilter = (isWantedByOthers: (tag: string | undefined) => boolean) => (): PullFilter => ({
    tags: own,
    judge: (tag) => (own.matches(tag) ? 'deliver' : isWantedByOthers(tag) ? 'stop' : 'pass'),
  });
  const { topicName, stockTags, members, ordering, terms } = subscription;
  const isKnown = (): boolean => stockTags.all.some(({ expression }) => expression === own.expression);
  if (isStockPull && (isDeclared || isKnown())) return pullFilter((tag) => subscription.filter.matches(tag));

  const { stockMembers } = shard.state.groups.get(subscription.group);
  if (members.size > 0 || [...stockMembers.values()].some(({ declared }) => declared.has(topicName)))
    return pullFilter(() => false);
  // Shown by `group describe`, beside what they filtered out.
  if (ordering === 'queue') subscription.filters.offer(own);
  if (!isStockPull) return pullFilter(() => false);

  // Nothing says which of these is the newest, so those that share offsets pass only what none of them wants.
  const others = namedTags.get(subscription) ?? namedTags.set(subscription, new Map()).get(subscription)!;
  for (const other of others.keys()) if (!other.isOpen) others.delete(other);
  others.set(client, own);
  const sharesOffsets = terms.holdsLog || subscription.hasReadOffsets;
  return pullFilter(
    (tag) => sharesOffsets && [...others].some(([other, its]) => other.isOpen && its.matches(tag)),
  );
}
