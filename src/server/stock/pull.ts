import { markOf } from '../../core/gates.ts';
import type { Subscription } from '../../core/subscription.ts';
import type { Topic } from '../../core/topic.ts';
import { ExtraField } from '../../protocol/calls.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../protocol/codes.ts';
import type { OrderMqError } from '../../protocol/errors.ts';
import { LIMITS, MIB } from '../../protocol/limits.ts';
import type { IndexEntry } from '../../protocol/log.ts';
import { TagFilter } from '../../protocol/tags.ts';
import { queueKeyOf } from '../../store/queue-table.ts';
import type { Exchange, Handlers, Reply } from '../network/exchange.ts';
import { endOffset } from '../shard/progress.ts';
import { broadcasterId, checkNotRefused } from './membership.ts';
import { commit, subscribedQueueOf } from './offsets.ts';
import { forStockClient } from './stock-records.ts';
import { filterUnsupported } from './unsupported.ts';

/** How far one pull looks for a match before it reports how far it got. */
const SCANNED_MAX = 16_384;
/** A stock consumer sends its offset with each pull, so ending a pull early gets the commit that a gate needs. */
const GATE_WAIT_MS = 1000;
/** How long a gate waits for the first commit of a group that has only read its offsets. */
const FIRST_COMMIT_MS = 15_000;

export const PULL_HANDLERS: Handlers = {
  [RequestCode.pull]: (exchange) => new Pull(exchange).answer(),
  [RequestCode.litePull]: (exchange) => new Pull(exchange).answer(),
};

const firstGatedAtMs = new WeakMap<Subscription, number>();

class Pull {
  readonly #exchange: Exchange;
  readonly #topic: Topic;
  readonly #queueId: number;
  readonly #subscription: Subscription;
  readonly #offset: number;
  readonly #flags: number;
  readonly #filter: TagFilter | undefined;
  /** `push`: it goes by the group's progress. `pull`: by offsets of its own. `broadcast`: it has no progress here. */
  readonly #kind: 'push' | 'pull' | 'broadcast';

  constructor(exchange: Exchange) {
    const { request, peer, shard } = exchange;
    const unsupported = filterUnsupported(request.fields.expressionType);
    if (unsupported) throw unsupported;
    const groupName = exchange.text('consumerGroup');
    checkNotRefused(exchange, groupName);
    // A former member's offset may be from a topic that has since been deleted and made again.
    if (exchange.has(ExtraField.member)) {
      const ref = {
        group: groupName,
        topic: exchange.text('topic'),
        member: exchange.text(ExtraField.member),
      };
      shard.state.membership.get(ref);
    }
    this.#exchange = exchange;
    this.#offset = exchange.integer('queueOffset');
    this.#flags = exchange.integer('sysFlag', 0);
    ({
      topic: this.#topic,
      queueId: this.#queueId,
      subscription: this.#subscription,
    } = subscribedQueueOf(exchange));

    const subscription = this.#subscription;
    const group = shard.state.groups.get(subscription.group);
    const member = group.stockMemberOn(peer);
    const namesTags = this.#flags & PullFlag.hasSubscription;
    this.#kind = exchange.has(ExtraField.member) ? 'push' : (member?.kind ?? (namesTags ? 'pull' : 'push'));
    // The topic may be newer than its last heartbeat.
    if (member?.kind === 'broadcast') this.#topic.noteBroadcaster(broadcasterId(group.name, member));
    // After a reconnect, pulls may come before the heartbeat. The group's stored tags then serve.
    const known =
      member?.filters.get(this.#topic.name) ??
      (subscription.terms.holdsLog ? subscription.filter : undefined);
    this.#filter = namesTags ? new TagFilter(request.fields.subscription ?? '') : known;
    // Shown by `group describe`, beside what they filtered out.
    const hasOwnTags =
      subscription.members.size > 0 || [...group.stockMembers.values()].some(({ kind }) => kind === 'push');
    if (this.#filter && !hasOwnTags && subscription.ordering === 'queue')
      subscription.change({ tags: this.#filter.expression });
  }

  async answer(): Promise<Reply> {
    const exchange = this.#exchange;
    const { shard, peer } = exchange;
    if (!this.#filter)
      return { code: ResponseCode.subscriptionUnknown, remark: 'The subscription is not known yet' };
    if (this.#flags & PullFlag.commit && this.#kind !== 'broadcast' && !this.#isPastEnd)
      commit(exchange, this.#subscription, this.#queueId);

    const waitMs =
      this.#flags & PullFlag.mayWait
        ? Math.min(exchange.integer('suspendTimeoutMillis', 0), LIMITS.waitMs)
        : 0;
    const startedAtMs = shard.clock.steadyMs();
    const { generation } = this.#subscription;
    for (;;) {
      if (this.#subscription.isDeleted) return this.#reply(ResponseCode.noNewMessage, this.#offset);
      const movedTo = this.#movedTo();
      if (movedTo !== undefined) return this.#reply(ResponseCode.offsetMoved, movedTo);
      if (this.#subscription.generation !== generation)
        return this.#reply(ResponseCode.noNewMessage, this.#offset);

      const mark = this.#closedMark();
      const end = Math.min(mark, endOffset(shard, this.#topic, this.#queueId));
      if (this.#offset < end) {
        const [filter, minOffset] = [this.#filter, this.#topic.minOffset(this.#queueId)];
        const reply = await peer.inTurn(() => this.#read(filter, minOffset, end));
        if (reply) return reply;
        continue;
      }
      const remainingMs =
        startedAtMs +
        (this.#offset >= mark || this.#isAwaitedAtGate() ? Math.min(waitMs, GATE_WAIT_MS) : waitMs) -
        shard.clock.steadyMs();
      if (remainingMs <= 0 || !peer.isOpen || shard.isStopped)
        return this.#reply(ResponseCode.noNewMessage, this.#offset);
      await shard.signals.wait(
        [queueKeyOf(this.#topic.id, this.#queueId), this.#subscription, peer],
        remainingMs,
      );
    }
  }

  /** The offset is from another log, or from a deleted topic, so it says nothing of these messages. */
  get #isPastEnd(): boolean {
    return this.#offset > this.#topic.nextOffset(this.#queueId);
  }

  /** Where the consumer must go instead, if it cannot go on from its offset. */
  #movedTo(): number | undefined {
    const subscription = this.#subscription;
    const committed = subscription.floorOf(this.#queueId);
    const isStock = !this.#exchange.has(ExtraField.ourClient) && this.#kind !== 'broadcast';
    if (isStock && subscription.resetPending.has(this.#queueId)) {
      const commits = this.#flags & PullFlag.commit ? this.#exchange.integer('commitOffset') : committed;
      if (this.#offset !== committed || commits !== committed) return committed;
      subscription.noteResetPickedUp(this.#queueId);
    }
    if (this.#isPastEnd)
      return this.#kind === 'push' ? committed : endOffset(this.#exchange.shard, this.#topic, this.#queueId);
    // Below the queue's minimum, retention has kept this group's unfinished messages.
    const lowest = Math.min(
      this.#topic.minOffset(this.#queueId),
      this.#kind === 'broadcast' ? Infinity : committed,
    );
    return this.#offset < lowest ? lowest : undefined;
  }

  /** The offset at which a resize gate stops this pull. */
  #closedMark(): number {
    if (this.#topic.record.gates.length === 0) return Infinity;
    // A resize spreads a key over queues, so a handler from before a reset may have any queue's next key.
    if (this.#kind === 'push' && this.#subscription.locks.hasRecalled) return 0;
    const gate = this.#subscription.closedGates()[this.#queueId];
    if (!gate) return Infinity;
    const mark = markOf(gate, this.#queueId);
    // Stopping a batch at the mark costs nothing, and the group may commit before it pulls again.
    return this.#offset < mark || this.#isHeldByGates() ? mark : Infinity;
  }

  /** Only consumers that keep order are held, and only while their commits can open the gate. */
  #isHeldByGates(): boolean {
    const subscription = this.#subscription;
    if (this.#kind !== 'pull') return this.#kind === 'push' && subscription.terms.usesLocks;
    if (subscription.terms.holdsLog || !subscription.hasReadOffsets) return subscription.terms.holdsLog;
    const nowMs = this.#exchange.shard.clock.steadyMs();
    if (!firstGatedAtMs.has(subscription)) firstGatedAtMs.set(subscription, nowMs);
    return nowMs - firstGatedAtMs.get(subscription)! < FIRST_COMMIT_MS;
  }

  /** Other queues wait for a commit that this consumer could make. */
  #isAwaitedAtGate(): boolean {
    const lastGate = this.#topic.record.gates.at(-1);
    return (
      !!lastGate &&
      this.#kind === 'push' &&
      this.#subscription.floorOf(this.#queueId) < markOf(lastGate, this.#queueId)
    );
  }

  /** Nothing if retention got in the way, and the pull must start over. */
  async #read(filter: TagFilter, minOffset: number, end: number): Promise<Reply | undefined> {
    const { shard, peer } = this.#exchange;
    if (!peer.isOpen || shard.isStopped) return this.#reply(ResponseCode.noNewMessage, this.#offset);
    const { entries, sizeBytes, nextOffset } = await this.#select(filter, end);
    if (this.#topic.minOffset(this.#queueId) !== minOffset) return undefined;
    if (entries.length === 0) return this.#reply(ResponseCode.nothingMatched, nextOffset);

    const { bytes, unreadable } = await peer.whenRoomFor(sizeBytes, () =>
      shard.store.reader.read(entries, peer.storeHost),
    );
    if (unreadable.size === 0) return this.#found(bytes, nextOffset);
    const soundCount = entries.findIndex(({ position }) => unreadable.has(position));
    const bad = entries[soundCount]!;
    const error = unreadable.get(bad.position)!;
    if (error.code === 'MESSAGE_NOT_FOUND') return undefined;
    if (bad.offset === this.#offset) {
      this.#noteUnreadable(error);
      throw error;
    }
    if (soundCount === 0) return this.#reply(ResponseCode.nothingMatched, bad.offset);
    const soundBytes = entries.slice(0, soundCount).reduce((sum, entry) => sum + entry.sizeBytes, 0);
    return this.#found(bytes.subarray(0, soundBytes), bad.offset);
  }

  #found(records: Buffer, nextOffset: number): Reply {
    const { version } = this.#exchange.request;
    const body = this.#exchange.has(ExtraField.ourClient) ? records : forStockClient(records, version);
    return { ...this.#reply(ResponseCode.success, nextOffset), body };
  }

  /** Our member pulls again and again, and its queue parks once it has committed up to the damage. */
  #noteUnreadable(error: OrderMqError): void {
    const { isDeleted, locks, floorOf, queueFailures } = this.#subscription;
    const member = this.#exchange.request.fields[ExtraField.member];
    const isHolder = member !== undefined && !isDeleted && locks.heldBy(member, this.#queueId);
    if (isHolder && error.code === 'DATA_DAMAGED' && floorOf(this.#queueId) === this.#offset)
      queueFailures.park(this.#queueId, error.message);
  }

  async #select(
    filter: TagFilter,
    end: number,
  ): Promise<{ entries: IndexEntry[]; sizeBytes: number; nextOffset: number }> {
    const exchange = this.#exchange;
    const subscription = this.#subscription;
    const maxMessages = Math.max(1, Math.min(exchange.integer('maxMsgNums', 32), LIMITS.readMessages));
    const maxBytes = Math.max(1, Math.min(exchange.integer('maxMsgBytes', MIB), LIMITS.readBytes));
    const selected = { entries: [] as IndexEntry[], sizeBytes: 0, nextOffset: this.#offset };
    const isFull = (): boolean => selected.entries.length >= maxMessages || selected.sizeBytes >= maxBytes;

    for (let scanned = 0; selected.nextOffset < end && scanned < SCANNED_MAX && !isFull();) {
      const pageSize = Math.max(maxMessages - selected.entries.length, scanned);
      const page = await exchange.shard.store.catalog.scanQueue(
        this.#topic.id,
        this.#queueId,
        selected.nextOffset,
        pageSize,
      );
      if (page.length === 0) selected.nextOffset = end;
      scanned += page.length;
      for (const entry of page) {
        if (isFull()) break;
        selected.nextOffset = Math.min(entry.offset + 1, end);
        if (entry.offset >= end) break;
        if (!subscription.isAddressedBy(entry)) continue;
        if (this.#kind === 'push' && subscription.lanes.isFinished(entry)) continue;
        if (filter.matches(entry.tag)) {
          selected.entries.push(entry);
          selected.sizeBytes += entry.sizeBytes;
        } else {
          subscription.tally.countFiltered(entry);
        }
      }
    }
    return selected;
  }

  #reply(code: number, nextBeginOffset: number): Reply {
    const { shard } = this.#exchange;
    const fields: Record<string, string | number | boolean | undefined> = {
      nextBeginOffset,
      minOffset: this.#topic.minOffset(this.#queueId),
      maxOffset: endOffset(shard, this.#topic, this.#queueId),
      suggestWhichBrokerId: 0,
    };
    if (this.#exchange.has(ExtraField.ourClient)) {
      const scope = shard.scopeOf(this.#topic);
      fields[ExtraField.scopeId] = scope.id;
      fields[ExtraField.global] = scope.global;
      fields[ExtraField.generation] = this.#subscription.generation;
      fields[ExtraField.committed] = this.#subscription.committed(this.#queueId);
    }
    const isDurable = code !== ResponseCode.offsetMoved && !this.#passesGate(nextBeginOffset);
    return { code, fields, isDurable };
  }

  /** The commit that has opened a gate must be on disk before anything goes through. */
  #passesGate(nextOffset: number): boolean {
    return this.#topic.record.gates.some((gate) => {
      const mark = markOf(gate, this.#queueId);
      return this.#offset <= mark && mark < nextOffset;
    });
  }
}
