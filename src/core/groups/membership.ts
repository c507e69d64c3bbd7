import type { Joining, MemberRef } from '../../model/consuming.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { RESTORE_LEAP } from '../../model/log.ts';
import { filterOf } from '../../model/message-filter.ts';
import { checkTopicName, isRetryTopic } from '../../model/names.ts';
import type { Link } from '../context.ts';
import { checkLimit } from '../limits.ts';
import type { Topics } from '../topics/topics.ts';
import { type Group, seatOf, type StockMember, termsOf } from './group.ts';
import type { Groups } from './groups.ts';
import type { Member } from './member.ts';
import type { GroupsContext, Subscription } from './subscription.ts';

/** A stock client that has sent no heartbeat for this long is no member, as in RocketMQ. */
export const STOCK_MEMBERSHIP_MS = 120_000;
/** Stock clients send a heartbeat every 30 s. A connection that is silent for longer may be a dead one. */
const STOCK_SILENCE_MS = 35_000;

/** Who is admitted to a group, and who is refused. */
export class Membership {
  readonly #context: GroupsContext;
  readonly #topics: Topics;
  readonly #groups: Groups;

  constructor(context: GroupsContext, topics: Topics, groups: Groups) {
    this.#context = context;
    this.#topics = topics;
    this.#groups = groups;
  }

  /** `startOffsets`, by queue, apply where the group has no offset yet. A receiver may join again, with another filter. */
  join(request: Joining, startOffsets: readonly number[], link: Link): Member {
    const { topic, member: id, ordering, leaseMs, retry, receiver } = request;
    checkTopicName(topic);
    const filter = filterOf(request);
    const group = this.#groups.ensure(request.group);
    const known = group.subscriptions.get(topic)?.members.get(id);
    if (known && known.receiver?.account !== receiver?.account) {
      const problem = `The group ${quote(group.name)} already has a member ${quote(id)}, of another account or kind`;
      throw new OrderMqError('DUPLICATE_CLIENT_ID', problem);
    }
    if (known && (!receiver || known.filter.id === filter.id))
      return group.subscriptions.get(topic)!.roster.hearFrom(id, link)!;
    const mayChangeTags = request.startedAtMs !== undefined;
    const filters = new Map([[topic, filter]]);
    const conflict = group.conflictWith({
      id,
      ordering,
      filters,
      mayChangeTags,
      needsSameTopics: false,
      isConnected: true,
    });
    if (conflict) throw conflict;
    if (!known) checkLimit('members of a group', group.memberCount + 1);

    const subscription = this.#groups.ensureSubscription(group.name, topic);
    // Where others have been consuming, a queue without an offset is one that they have not come to.
    const isNew = !subscription.terms.holdsLog;
    const unset =
      subscription.topic?.queueIds.filter((queueId) => subscription.committed(queueId) === undefined) ?? [];
    const startOf = (queueId: number): number =>
      Math.max(isNew ? (startOffsets[queueId] ?? 0) : 0, subscription.floorOf(queueId));
    subscription.setOffsets(unset.map((queueId) => [queueId, startOf(queueId)]));
    subscription.change({ ordering, holdsLog: true });
    const startedAtMs =
      request.startedAtMs === 'now' ? subscription.filters.nextStartMs : request.startedAtMs;
    // After a lost lease, those that it waited for may only be cut off as well.
    const mustWait =
      typeof request.startedAtMs === 'number'
        ? subscription.filters.isStepBack(filter)
        : subscription.filters.mustWait(filter);
    if (mustWait) subscription.filters.defer(filter, startedAtMs);
    else subscription.filters.offer(filter, startedAtMs);
    subscription.commit({ type: 'member', id, leaseMs, retry, receiver, ...filter.text, startedAtMs });
    subscription.lanes.noteJoined(subscription.members.get(id)!);
    this.#context.events.rebalanceNeeded(group.name);
    this.#context.events.subscriptionChanged(subscription);
    return subscription.roster.hearFrom(id, link)!;
  }

  /** For a request that cannot say what the member has seen, and so must follow one that does. */
  get(ref: MemberRef): { subscription: Subscription; member: Member } {
    const found = this.#find(ref);
    if (found.member.link) return found;
    throw new OrderMqError('UNAVAILABLE', `${quote(ref.member)} has yet to renew its lease at this broker`);
  }

  /** Finds one of our members that is making a request, and renews its lease. */
  hearFrom(ref: MemberRef, link: Link): { subscription: Subscription; member: Member } {
    const found = this.#find(ref);
    if (!continuesFrom(found.member, ref.seenPosition)) {
      throw new OrderMqError('LEASE_LOST', `The log was rolled back or restored under ${quote(ref.member)}`);
    }
    found.subscription.roster.hearFrom(ref.member, link);
    return found;
  }

  leave({ group, topic, member: id }: MemberRef): void {
    const subscription = this.#groups.findSubscription(group, topic);
    const member = subscription?.members.get(id);
    if (member) subscription!.roster.remove(member);
  }

  /** Admits a stock client or refreshes it, or else returns why not. */
  registerStock(groupName: string, member: StockMember): OrderMqError | undefined {
    const group = this.#groups.ensure(groupName);
    const seat = seatOf(member);
    // The limit is for newcomers. A member whose heartbeat it refused would lose its place.
    if (!group.stockMembers.has(seat) && !group.refused.has(member.link))
      checkLimit('members of a group', group.memberCount + group.refused.size + 1);
    const error = member.unsupported ?? this.#conflictOf(group, member);
    if (error) {
      this.unregisterStock(group, member.link, member.id);
      group.refused.set(member.link, { member, error });
      return error;
    }

    for (const [topic, version] of member.declared) {
      if (isRetryTopic(topic)) this.#topics.ofGroup(topic);
      const subscription = this.#groups.ensureSubscription(groupName, topic);
      if (member.kind === 'push') subscription.change({ ordering: 'queue', holdsLog: true });
      subscription.idleness.noteUse();
      subscription.stockTags.declare(member.id, member.filters.get(topic)!, group.stockMembers, version);
    }
    for (const topic of member.kind === 'broadcast' ? member.filters.keys() : [])
      if (!isRetryTopic(topic))
        this.#groups.ensureSubscription(groupName, topic).change({ broadcasts: true });
    if (group.stockMembers.get(seat)?.link !== member.link) {
      // It may have changed its kind, and so its seat.
      this.unregisterStock(group, member.link, member.id);
      this.#context.events.rebalanceNeeded(groupName);
    }
    group.refused.delete(member.link);
    group.stockMembers.set(seat, member);
    return undefined;
  }

  /** Its locks stay: a closed socket is not a dead consumer. */
  unregisterStock(group: Group, link: Link, clientId?: string): void {
    group.refused.delete(link);
    for (const member of group.stockMembers.values()) {
      if (member.link !== link || (clientId ?? member.id) !== member.id) continue;
      group.stockMembers.delete(seatOf(member));
      this.#context.events.rebalanceNeeded(group.name);
    }
  }

  /** Two processes with one client id would each take the same queues, and leave others to nobody. */
  twinError(group: Group, clientId: string, link: Link): OrderMqError | undefined {
    const first = group.stockMembers.get(clientId)?.link;
    if (!first?.isOpen || first === link) return undefined;
    if (this.#context.clock.steadyMs() - first.lastHeardMs > STOCK_SILENCE_MS) return undefined;
    group.duplicateIdLinks.add(link);
    const problem = `The group ${quote(group.name)} already has a member ${quote(clientId)}, at ${first.address}`;
    return new OrderMqError('DUPLICATE_CLIENT_ID', `${problem}. Give each process its own instance name`);
  }

  tick(): void {
    const silentSinceMs = this.#context.clock.steadyMs() - STOCK_MEMBERSHIP_MS;
    const isGone = ({ link, heardAtMs }: StockMember): boolean => !link.isOpen || heardAtMs < silentSinceMs;
    for (const group of this.#groups) {
      for (const member of group.stockMembers.values())
        if (isGone(member)) this.unregisterStock(group, member.link, member.id);
      // A copy: a member that is refused again goes back in at the end, where the loop would meet it for ever.
      for (const { member } of Array.from(group.refused.values())) {
        if (isGone(member)) group.refused.delete(member.link);
        else if (!member.unsupported) this.#readmit(group, member);
      }
      this.#groups.dropIfUnused(group);
    }
  }

  #find({ group, topic, member: id }: MemberRef): { subscription: Subscription; member: Member } {
    const subscription = this.#groups.findSubscription(group, topic);
    const member = subscription?.members.get(id);
    if (subscription && member) return { subscription, member };
    throw new OrderMqError('LEASE_LOST', `${quote(id)} is no longer a member of the group ${quote(group)}`);
  }

  #readmit(group: Group, member: StockMember): void {
    try {
      this.registerStock(group.name, member);
    } catch (error) {
      // A limit: the member hears of it at its next heartbeat.
      if (!(error instanceof OrderMqError)) throw error;
    }
  }

  #conflictOf(group: Group, member: StockMember): OrderMqError | undefined {
    if (member.kind === 'broadcast') return undefined;
    return this.twinError(group, member.id, member.link) ?? group.conflictWith(termsOf(member));
  }
}

/** A member that an older copy of the log still lists has offsets and grants from a history that is gone. */
function continuesFrom({ awaySincePosition }: Member, seenPosition: number | undefined): boolean {
  if (awaySincePosition === undefined || seenPosition === undefined) return true;
  return seenPosition <= awaySincePosition && awaySincePosition - seenPosition < RESTORE_LEAP / 2;
}
