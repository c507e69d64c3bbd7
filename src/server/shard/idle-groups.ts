import type { Logger } from 'pino';
import type { Clock } from '../../core/context.ts';
import type { Group } from '../../core/groups/group.ts';
import { STOCK_MEMBERSHIP_MS } from '../../core/groups/membership.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { ShardState } from '../../core/shard-state.ts';
import { Traffic } from '../../core/topics/topic.ts';
import type { SubscriptionDescription } from '../../model/descriptions.ts';
import { deadLetterTopicOf } from '../../model/names.ts';
import type { Store } from '../../store/store.ts';
import type { DiskSpace } from './disk-space.ts';
import { type FailureReporter, forEachApart, Job, yieldToEventLoop } from './job.ts';
import { endOffset } from './queue-offsets.ts';
import type { Signals } from './signals.ts';

interface IdleGroupsParts {
  readonly state: ShardState;
  readonly store: Store;
  readonly space: DiskSpace;
  readonly signals: Signals;
  readonly clock: Clock;
  readonly stuckAfterMs: number;
  readonly logger: Logger;
  readonly reportFailureOf: FailureReporter;
  readonly lagOf: (subscription: Subscription) => Promise<number>;
  readonly isInUseElsewhere: ((group: string) => boolean | undefined) | undefined;
}

/** A warning is repeated each time that the subscription has been idle for this many times as long. */
const WARNING_FACTOR = 4;
const LOOKS_PER_TURN = 2000;
/** What the other shards get to tell that a group is in use there. */
const ANNOUNCING_MS = 5000;

/**
 * Finds the subscriptions that nobody consumes, warns of those that hold the log, and ends those whose group is set
 * to expire. It goes topic by topic, since a shard hears only from the consumers of its own topics.
 */
export class IdleGroups {
  readonly job: Job;
  /** Unfinished messages that groups have given up by expiring, since this broker began to lead. */
  expiredMessages = 0;
  readonly #parts: IdleGroupsParts;
  readonly #ledSinceMs: number;
  /** Those that an earlier leader knew. Their consumers may still be on their way back. */
  readonly #inherited: WeakSet<Subscription>;
  /** The idle time at the last warning. */
  readonly #warnedAtMs = new WeakMap<Subscription, number>();
  /** How many messages its topic had got when none was last found unfinished. */
  readonly #finishedCounts = new WeakMap<Subscription, number>();
  /** In steady time, of the groups that may be deleted. */
  readonly #lastUses = new WeakMap<Group, { atMs: number; hasConsumed: boolean }>();
  #lookCount = 0;

  constructor(parts: IdleGroupsParts) {
    this.#parts = parts;
    this.#ledSinceMs = parts.clock.steadyMs();
    this.#inherited = new WeakSet(parts.state.groups.subscriptions);
    const run = (): Promise<void> => forEachApart(parts.state.groups, (group) => this.#lookAt(group));
    this.job = new Job(run, parts.reportFailureOf('Looking for idle groups'));
  }

  describe(
    subscription: Subscription,
    lag: number,
  ): Pick<SubscriptionDescription, 'abandoned' | 'expiresInMs'> {
    const forMs = this.#idleMsOf(subscription);
    if (forMs === undefined) return {};
    const isAbandoned = lag > 0 && subscription.terms.holdsLog && forMs >= this.#parts.stuckAfterMs;
    return { abandoned: isAbandoned ? { forMs } : undefined, expiresInMs: this.#expiresInMs(subscription) };
  }

  /** A pull that waits is a consumer too, though it need be no member. */
  isInUse(subscription: Subscription): boolean {
    const { state, signals } = this.#parts;
    return state.groups.get(subscription.group).hasMemberOn(subscription) || signals.isAwaited(subscription);
  }

  /** The names of the groups that are set to expire, and that the other shards must not forget yet. */
  expiringGroupsInUse(): string[] {
    return [...this.#parts.state.groups]
      .filter((group) => group.settings.expireAfterMs !== undefined && this.#isInUseHere(group))
      .map(({ name }) => name);
  }

  async #lookAt(group: Group): Promise<void> {
    const { space } = this.#parts;
    const consumed = consumedBy(group);
    for (const subscription of consumed) {
      if (++this.#lookCount % LOOKS_PER_TURN === 0) await yieldToEventLoop();
      if (this.job.isStopped || subscription.isDeleted) continue;
      const { idleness } = subscription;
      if (this.isInUse(subscription)) idleness.noteUse();
      else idleness.noteUnused();
      const { expireAfterMs } = group.settings;
      // Only where it matters, so that a quiet log stays quiet.
      if ((expireAfterMs || this.#warnedAtMs.has(subscription)) && !space.isFull)
        idleness.save(expireAfterMs);
      if (this.#expiresInMs(subscription) === 0) await this.#expire(subscription);
      else if (this.#mayNeedWarning(subscription)) await this.#warn(subscription);
    }
    if (!this.job.isStopped) this.#deleteIfEmpty(group, consumed.length > 0);
  }

  #idleMsOf(subscription: Subscription): number | undefined {
    return subscription.isDeleted || this.isInUse(subscription) ? undefined : subscription.idleness.forMs;
  }

  #expiresInMs(subscription: Subscription): number | undefined {
    const { state, clock } = this.#parts;
    const expireAfterMs = state.groups.find(subscription.group)?.settings.expireAfterMs;
    const idleMs = expireAfterMs && this.#idleMsOf(subscription);
    if (expireAfterMs === undefined || idleMs === undefined) return undefined;
    const mayReturn = this.#inherited.has(subscription) && !subscription.idleness.hasBeenUsed;
    // A stock client comes back at its own pace, however short the expiry is.
    const mayBeStock = subscription.topic?.has(Traffic.stockClient) ?? true;
    const returnMs = mayReturn ? Math.min(STOCK_MEMBERSHIP_MS, mayBeStock ? Infinity : expireAfterMs) : 0;
    return Math.ceil(Math.max(0, expireAfterMs - idleMs, this.#ledSinceMs + returnMs - clock.steadyMs()));
  }

  async #expire(subscription: Subscription): Promise<void> {
    const { state, logger, lagOf } = this.#parts;
    const { group, topicName: topic, terms } = subscription;
    const skipped = terms.holdsLog ? await lagOf(subscription) : 0;
    if (this.job.isStopped || this.#expiresInMs(subscription) !== 0) return;
    state.groups.unsubscribe(subscription, 'expired');
    this.expiredMessages += skipped;
    logger.warn({ group, topic, skipped }, 'A group expired on a topic, and gave up its unfinished messages');
  }

  #mayNeedWarning(subscription: Subscription): boolean {
    const idleMs = subscription.idleness.forMs ?? 0;
    if (idleMs < this.#parts.stuckAfterMs) {
      this.#warnedAtMs.delete(subscription);
      this.#finishedCounts.delete(subscription);
      return false;
    }
    return (
      subscription.terms.holdsLog &&
      idleMs >= (this.#warnedAtMs.get(subscription) ?? 0) * WARNING_FACTOR &&
      this.#finishedCounts.get(subscription) !== this.#storedCountOf(subscription)
    );
  }

  async #warn(subscription: Subscription): Promise<void> {
    const { logger, lagOf } = this.#parts;
    const storedCount = this.#storedCountOf(subscription);
    const lag = await lagOf(subscription);
    const { abandoned } = this.describe(subscription, lag);
    if (!abandoned) return void this.#finishedCounts.set(subscription, storedCount);
    this.#warnedAtMs.set(subscription, abandoned.forMs);
    logger.warn(
      { group: subscription.group, topic: subscription.topicName, lag, idleMs: abandoned.forMs },
      'A group without consumers holds the log: run it, unsubscribe it, or let it expire',
    );
  }

  #storedCountOf({ topic }: Subscription): number {
    return topic?.queueIds.reduce((sum, id) => sum + endOffset(this.#parts.store.catalog, topic, id), 0) ?? 0;
  }

  /** Dead letters wait for an operator. */
  #isInUseHere(group: Group): boolean {
    return (
      group.memberCount + consumedBy(group).length + this.#parts.state.deadLetters.countOf(group.name) > 0
    );
  }

  /** Its settings stay on every shard while it is in use on any, since it may yet take on a topic there. */
  #deleteIfEmpty(group: Group, hadTopics: boolean): void {
    const { state, clock, logger, isInUseElsewhere } = this.#parts;
    const { name, created, settings } = group;
    if (settings.expireAfterMs === undefined || created || settings.retry)
      return void this.#lastUses.delete(group);
    const nowMs = clock.steadyMs();
    const last = this.#lastUses.get(group) ?? { atMs: nowMs, hasConsumed: false };
    this.#lastUses.set(group, last);
    const isElsewhere = isInUseElsewhere ? isInUseElsewhere(name) : false;
    last.hasConsumed ||= hadTopics || isElsewhere === true;
    if (isElsewhere !== false || this.#isInUseHere(group)) return void (last.atMs = nowMs);
    // One that has yet to consume gets its whole time to begin.
    const waitMs = Math.max(
      last.hasConsumed ? 0 : settings.expireAfterMs,
      isInUseElsewhere ? ANNOUNCING_MS : 0,
    );
    if (nowMs - last.atMs < waitMs) return;
    state.groups.delete(name);
    logger.warn({ group: name }, 'A group expired');
  }
}

function consumedBy({ name, subscriptions }: Group): Subscription[] {
  return [...subscriptions.values()].filter(({ topicName }) => topicName !== deadLetterTopicOf(name));
}
