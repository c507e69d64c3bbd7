// Which messages a pull is given, which it passes for good, and at which it must stop.
//
// A stock client filters each answer again, by the tags that it had when it asked, and then commits past what
// it dropped. With an SQL92 filter it drops nothing. Either way, a message that its group wants may go only to a
// pull that is sure to accept it.
import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Filterable, MessageFilter } from '../../../model/message-filter.ts';
import type { Client, RequestContext } from '../context.ts';
import type { QueueReader } from './queue-reader.ts';

export type Verdict = 'deliver' | 'pass' | 'stop';

export interface NamedFilter {
  /** If the pull names its own. */
  readonly filter: MessageFilter | undefined;
  /** Of the filter that it pulls with, named or not. */
  readonly filterType: MessageFilter['type'];
  /** The client's number for that filter, or 0. */
  readonly filterVersion: number;
}

/** It answers by the group's filter of the moment, which can change while a pull is held or reads. */
export interface PullFilter {
  /** What a message that is passed is counted against. */
  counted(): MessageFilter;
  readonly needsProperties: () => boolean;
  judge(message: Filterable): Verdict;
}

/** The filter that each connected pull consumer last named, where no heartbeat declares it. */
const namedFilters = new WeakMap<Subscription, Map<Client, MessageFilter>>();

const anyNeedsProperties = (filters: readonly MessageFilter[]): boolean =>
  filters.some(({ needsProperties }) => needsProperties);

/** Nothing if too little is known. */
export function pullFilterOf(
  context: RequestContext,
  request: QueueReader & NamedFilter,
  subscription: Subscription,
  kind: StockMember['kind'],
  member: StockMember | undefined,
): PullFilter | undefined {
  const { filter: named, filterType, filterVersion } = request;
  const { topicName, stockTags } = subscription;
  const own = named ?? member?.filters.get(topicName);
  const declared = member?.declared.get(topicName);
  if (own && member && declared !== undefined && !stockTags.of(member.id)) {
    // The topic was made again since its last heartbeat.
    const { stockMembers } = context.shard.state.groups.get(subscription.group);
    stockTags.declare(member.id, member.filters.get(topicName)!, stockMembers, declared);
  }

  if (!own) return subscription.terms.holdsLog ? strangerFilter(subscription, request) : undefined;
  const lead = filterVersion && declared ? filterVersion - declared : 0;
  // It has an SQL92 filter that no heartbeat has told yet.
  if (!named && filterType === 'SQL92' && (own.type !== filterType || lead > 0)) return undefined;
  if (kind !== 'push')
    return readerFilter(
      context,
      subscription,
      own,
      kind === 'pull' && request.isStock,
      declared !== undefined,
    );
  // Older than the heartbeat, it may accept less than that says.
  if (lead < 0 && !named) return { counted: () => own, needsProperties: () => false, judge: () => 'stop' };
  return memberFilter(subscription, own, { mayWantMore: lead > 0 });
}

function memberFilter(
  subscription: Subscription,
  own: MessageFilter,
  { mayWantMore = false } = {},
): PullFilter {
  return {
    counted: () => subscription.filter,
    needsProperties: () => own.needsProperties || subscription.filter.needsProperties,
    judge(message) {
      if (!subscription.filter.matches(message)) return mayWantMore ? 'stop' : 'pass';
      return own.id === subscription.filter.id || own.matches(message) ? 'deliver' : 'stop';
    },
  };
}

/**
 * For a push consumer that has reconnected, and sent no heartbeat yet. It is one of those that the group had,
 * though it may want more by now, and so is left to filter for itself. One with an SQL92 filter would not, and
 * is served only if its number says which that is.
 */
function strangerFilter(
  subscription: Subscription,
  request: QueueReader & NamedFilter,
): PullFilter | undefined {
  const { locks, stockTags } = subscription;
  if (request.filterType === 'SQL92') {
    const own = stockTags.numbered(request.filterVersion);
    return own && memberFilter(subscription, own);
  }
  // Not every client says truly which type it has.
  if (anyNeedsProperties([subscription.filter, ...stockTags.all])) return undefined;
  const suspects = (): MessageFilter[] => {
    const holders = stockTags.of(locks.on(request.queueId)?.holder ?? '');
    return holders ? [holders] : stockTags.all;
  };
  return {
    counted: () => subscription.filter,
    needsProperties: () => anyNeedsProperties([subscription.filter, ...suspects()]),
    judge: (message) =>
      !subscription.filter.matches(message) || suspects().every((own) => own.matches(message))
        ? 'deliver'
        : 'stop',
  };
}

/** For pull and broadcasting consumers, which get whatever they name. */
function readerFilter(
  { client, shard }: RequestContext,
  subscription: Subscription,
  own: MessageFilter,
  isStockPull: boolean,
  isDeclared: boolean,
): PullFilter {
  /** It stops at what it does not want, if one of `others` does. */
  const pullFilter = (others: () => MessageFilter[] = () => []): PullFilter => ({
    counted: () => own,
    needsProperties: () => own.needsProperties || anyNeedsProperties(others()),
    judge: (message) =>
      own.matches(message) ? 'deliver' : others().some((its) => its.matches(message)) ? 'stop' : 'pass',
  });
  const { topicName, stockTags, members, ordering, terms } = subscription;
  const isKnown = (): boolean => stockTags.all.some(({ id }) => id === own.id);
  if (isStockPull && (isDeclared || isKnown())) return pullFilter(() => [subscription.filter]);

  const { stockMembers } = shard.state.groups.get(subscription.group);
  if (members.size > 0 || [...stockMembers.values()].some(({ declared }) => declared.has(topicName)))
    return pullFilter();
  // Shown by `group describe`, beside what they filtered out.
  if (ordering === 'queue') subscription.filters.offer(own);
  if (!isStockPull) return pullFilter();

  // Nothing says which of these is the newest, so those that share offsets pass only what none of them wants.
  const others =
    namedFilters.get(subscription) ?? namedFilters.set(subscription, new Map()).get(subscription)!;
  for (const other of others.keys()) if (!other.isOpen) others.delete(other);
  others.set(client, own);
  if (!terms.holdsLog && !subscription.hasReadOffsets) return pullFilter();
  return pullFilter(() => [...others].flatMap(([other, its]) => (other.isOpen ? its : [])));
}
