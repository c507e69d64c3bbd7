// Which messages a pull is given, which it passes for good, and at which it must stop.
//
// A stock client filters each answer again, by the tags that it had when it asked, and then commits past what
// it dropped. So a message that its group wants may go only to a pull that is sure to accept it.
import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import { TagFilter } from '../../../model/tag-filter.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { PullFlag } from '../../../protocol/remoting/codes.ts';
import type { Exchange } from '../exchange.ts';
import type { Peer } from '../peer.ts';

export type Verdict = 'deliver' | 'pass' | 'stop';

export interface Sieve {
  /** What a message that is passed is counted against. */
  readonly filter: TagFilter;
  judge(tag: string | undefined): Verdict;
}

/** The tags that each connected pull consumer last named, where no heartbeat declares them. */
const namedTags = new WeakMap<Subscription, Map<Peer, TagFilter>>();

/** Gives a function, since the group's tags can change while a pull is held. Nothing if too little is known. */
export function sieveOf(
  exchange: Exchange,
  subscription: Subscription,
  kind: StockMember['kind'],
  member: StockMember | undefined,
): (() => Sieve) | undefined {
  const { fields } = exchange.request;
  const namesTags = exchange.integer('sysFlag', 0) & PullFlag.hasSubscription;
  const named = namesTags ? new TagFilter(fields.subscription ?? '') : undefined;
  const own = named ?? member?.filters.get(subscription.topicName);
  const declared = member?.declared.get(subscription.topicName);
  if (own && member && declared !== undefined && !subscription.stockTags.of(member.id)) {
    // The topic was made again since its last heartbeat.
    const { stockMembers } = exchange.shard.state.groups.get(subscription.group);
    subscription.stockTags.declare(member.id, member.filters.get(subscription.topicName)!, stockMembers);
  }

  if (!own) return subscription.terms.holdsLog ? () => strangerSieve(exchange, subscription) : undefined;
  if (kind !== 'push') return readerSieve(exchange, subscription, own, kind, declared !== undefined);
  // Only Java is known to number its subscription in each pull.
  const version = exchange.request.language === 'JAVA' ? exchange.integer('subVersion', 0) : 0;
  const lead = version && declared ? version - declared : 0;
  return () => {
    const { filter } = subscription;
    return {
      filter,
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
function strangerSieve(exchange: Exchange, { filter, locks, stockTags }: Subscription): Sieve {
  const holders = stockTags.of(locks.on(exchange.integer('queueId'))?.holder ?? '');
  const suspects = holders ? [holders] : stockTags.all;
  return {
    filter,
    judge: (tag) => (!filter.matches(tag) || suspects.every((own) => own.matches(tag)) ? 'deliver' : 'stop'),
  };
}

/** For pull and broadcasting consumers, which get whatever they name. */
function readerSieve(
  { peer, shard, request }: Exchange,
  subscription: Subscription,
  own: TagFilter,
  kind: StockMember['kind'],
  isDeclared: boolean,
): () => Sieve {
  const sieve = (isWantedByOthers: (tag: string | undefined) => boolean) => (): Sieve => ({
    filter: own,
    judge: (tag) => (own.matches(tag) ? 'deliver' : isWantedByOthers(tag) ? 'stop' : 'pass'),
  });
  const { topicName, stockTags, members, ordering, terms } = subscription;
  const isStockPull = kind === 'pull' && !request.fields[ExtraField.ourClient];
  const isKnown = (): boolean => stockTags.all.some(({ expression }) => expression === own.expression);
  if (isStockPull && (isDeclared || isKnown())) return sieve((tag) => subscription.filter.matches(tag));

  const { stockMembers } = shard.state.groups.get(subscription.group);
  if (members.size > 0 || [...stockMembers.values()].some(({ declared }) => declared.has(topicName)))
    return sieve(() => false);
  // Shown by `group describe`, beside what they filtered out.
  if (ordering === 'queue') subscription.filters.offer(own);
  if (!isStockPull) return sieve(() => false);

  // Nothing says which of these is the newest, so those that share offsets pass only what none of them wants.
  const others = namedTags.get(subscription) ?? namedTags.set(subscription, new Map()).get(subscription)!;
  for (const other of others.keys()) if (!other.isOpen) others.delete(other);
  others.set(peer, own);
  const sharesOffsets = terms.holdsLog || subscription.hasReadOffsets;
  return sieve(
    (tag) => sharesOffsets && [...others].some(([other, its]) => other.isOpen && its.matches(tag)),
  );
}
