import type { Ordering } from '../../model/consuming.ts';
import type { OrderMqError } from '../../model/errors.ts';
import type { MessageFilter } from '../../model/message-filter.ts';
import { isRetryTopic } from '../../model/names.ts';
import { refusal } from '../../model/refusals.ts';
import type { Link } from '../context.ts';
import type { GroupRecord, GroupSettings } from '../records.ts';
import type { Subscription } from './subscription.ts';

/** A stock client, as its last heartbeat described it. It is a member while its connection lasts. */
export interface StockMember {
  readonly id: string;
  readonly link: Link;
  readonly language: string;
  readonly version: number;
  /** `push` shares the queues out and leaves its offsets here; `broadcast` does neither; `pull` may. */
  readonly kind: 'push' | 'pull' | 'broadcast';
  readonly startsAt: string;
  readonly filters: ReadonlyMap<string, MessageFilter>;
  /**
   * The topics whose filter above is truly its own, each with the client's number for that subscription, or 0.
   * A plain pull consumer says `*`, and names its tags with each pull.
   */
  readonly declared: ReadonlyMap<string, number>;
  /** A feature that it asks for and cannot have. */
  readonly unsupported: OrderMqError | undefined;
  readonly heardAtMs: number;
}

/** What a member must agree on with the others. */
interface MemberTerms {
  readonly id: string;
  readonly ordering: Ordering;
  /** By topic. Where the tags are not known, neither is whether these are all of its topics. */
  readonly filters: ReadonlyMap<string, MessageFilter | undefined>;
  /** It can tell a start from a reconnect, and so may differ from the others in its tags. See `GroupFilter`. */
  readonly mayChangeTags?: boolean;
  /** Stock push consumers share out every topic among all members, whatever those subscribe to. */
  readonly needsSameTopics: boolean;
  readonly isConnected: boolean;
}

export class Group {
  readonly name: string;
  /** If it was created by request, and not by its first consumer. */
  created: GroupRecord | undefined;
  /** Its members read them here, so a change reaches those that are running. */
  readonly settings: GroupSettings = {};
  readonly subscriptions = new Map<string, Subscription>();
  /** By `seatOf`. */
  readonly stockMembers = new Map<string, StockMember>();
  /** Stock clients go on after a refusal, so it is remembered. They are admitted once its cause has gone. */
  readonly refused = new Map<Link, { member: StockMember; error: OrderMqError }>();
  /** Connections that share a client id with another. They must not inherit that one's locks. */
  readonly duplicateIdLinks = new WeakSet<Link>();

  constructor(name: string) {
    this.name = name;
  }

  get memberCount(): number {
    let count = this.stockMembers.size;
    for (const { members } of this.subscriptions.values()) count += members.size;
    return count;
  }

  /** The connections of the members that share out queues among themselves. */
  get queueOrderedLinks(): Set<Link> {
    const ours = [...this.subscriptions.values()].flatMap(({ ordering, members }) =>
      ordering === 'queue' ? [...members.values()] : [],
    );
    return new Set([...this.stockMembers.values(), ...ours].flatMap(({ link }) => link ?? []));
  }

  get isConfigured(): boolean {
    return this.settings.retry !== undefined || this.settings.expireAfterMs !== undefined;
  }

  /** A pull consumer may come to any topic, and a refused client or a lock's holder may still be consuming. */
  hasMemberOn({ topicName, members, locks }: Subscription): boolean {
    if (members.size > 0) return true;
    const mayConsume = ({ kind, filters }: StockMember): boolean =>
      kind === 'pull' || filters.has(topicName) || isRetryTopic(topicName);
    for (const member of this.stockMembers.values()) if (mayConsume(member)) return true;
    for (const { member } of this.refused.values()) if (mayConsume(member)) return true;
    return [...locks].length > 0;
  }

  stockMemberOn(link: Link): StockMember | undefined {
    for (const member of this.stockMembers.values()) if (member.link === link) return member;
    return undefined;
  }

  /** The name under which a stock client holds locks. */
  holderName(clientId: string, link: Link): string {
    return this.duplicateIdLinks.has(link) ? `${clientId}~${link.id}` : clientId;
  }

  /**
   * Those that share out a topic's queues, or, as a stock client asks, those of any topic. A queue would stop at
   * a message that its holder does not accept, so members with outdated tags share only if there is no other.
   */
  queueSharers(topic?: string): string[] {
    const stock = [...this.stockMembers.values()]
      .filter(({ kind, filters }) => kind !== 'broadcast' && (topic === undefined || filters.has(topic)))
      .map(({ id, filters }) => ({ id, isOutdated: this.#areOutdated(filters) }));
    const ours = [...this.subscriptions.values()]
      .filter(({ topicName, ordering }) => ordering === 'queue' && (topic ?? topicName) === topicName)
      .flatMap(({ members, filters }) =>
        [...members.values()]
          .filter(({ isClosing }) => !isClosing)
          .map(({ id, filter }) => ({ id, isOutdated: !filter.covers(filters.newest) })),
      );
    const all = [...stock, ...ours];
    const current = all.filter(({ isOutdated }) => !isOutdated);
    return (current.length > 0 ? current : all).map(({ id }) => id).sort();
  }

  /** Why a newcomer cannot be a member beside the present ones. */
  conflictWith(newcomer: MemberTerms): OrderMqError | undefined {
    let conflict: OrderMqError | undefined;
    for (const other of this.#memberTerms()) {
      if (other.id === newcomer.id) continue;
      conflict = this.#conflictBetween(newcomer, other) ?? conflict;
      if (conflict && !conflict.retryable) break;
    }
    return conflict;
  }

  #areOutdated(filters: StockMember['filters']): boolean {
    return [...filters].some(
      ([topic, own]) => !own.covers(this.subscriptions.get(topic)?.filters.newest ?? own),
    );
  }

  *#memberTerms(): Generator<MemberTerms> {
    for (const member of this.stockMembers.values()) if (member.kind !== 'broadcast') yield termsOf(member);
    for (const { topicName, filter, ordering, members, locks } of this.subscriptions.values()) {
      const terms = { ordering, filters: new Map([[topicName, filter]]), needsSameTopics: false };
      for (const { id, link } of members.values()) yield { ...terms, id, isConnected: link?.isOpen ?? false };
      // A stock client that has lost its connection may go on consuming for as long as its locks last.
      const holders = new Set([...locks].map(({ holder }) => holder));
      for (const id of holders) {
        if (!members.has(id) && !this.stockMembers.has(id))
          yield { ...terms, filters: anyTags(topicName), id, isConnected: false };
      }
    }
  }

  #conflictBetween(newcomer: MemberTerms, other: MemberTerms): OrderMqError | undefined {
    const who = { group: this.name, member: other.id };
    const options = { retryable: !other.isConnected };
    for (const [topic, filter] of newcomer.filters) {
      if (isRetryTopic(topic) || !other.filters.has(topic)) continue;
      const theirs = other.filters.get(topic);
      if (newcomer.ordering !== other.ordering) {
        const orderings = { theirs: other.ordering, ours: newcomer.ordering };
        return refusal({ code: 'ORDERINGS_DIFFER', ...who, topic, ...orderings }, options);
      }
      if (!newcomer.mayChangeTags && theirs && filter && theirs.id !== filter.id) {
        const filters = { isTags: theirs.type === 'TAG', theirs: theirs.expression, ours: filter.expression };
        return refusal({ code: 'FILTERS_DIFFER', ...who, topic, ...filters }, options);
      }
    }
    const [ours, theirs] = [topicsOf(newcomer), topicsOf(other)];
    if (
      (ours.length === theirs.length && ours.every((topic, index) => topic === theirs[index])) ||
      !(newcomer.needsSameTopics || other.needsSameTopics) ||
      !isExact(newcomer) ||
      !isExact(other)
    ) {
      return undefined;
    }
    return refusal({ code: 'TOPICS_DIFFER', ...who, theirs, ours }, options);
  }
}

/** Broadcasting members share nothing out, and on one host Java gives them all the same client id. */
export function seatOf({ id, kind, link }: StockMember): string {
  return kind === 'broadcast' ? `${id}~${link.id}` : id;
}

export function termsOf({ id, kind, filters }: StockMember): MemberTerms {
  // A pull consumer names its tags with each pull, and its topics only as it comes to them.
  const known = kind === 'push' ? filters : anyTags(...filters.keys());
  const needsSameTopics = kind === 'push';
  return { id, ordering: 'queue', filters: known, mayChangeTags: true, needsSameTopics, isConnected: true };
}

const anyTags = (...topics: string[]): MemberTerms['filters'] =>
  new Map(topics.map((topic) => [topic, undefined]));
const isExact = ({ filters }: MemberTerms): boolean =>
  filters.size > 0 && [...filters.values()].every(Boolean);

function topicsOf({ filters }: MemberTerms): string[] {
  return [...filters.keys()].filter((topic) => !isRetryTopic(topic)).sort();
}
