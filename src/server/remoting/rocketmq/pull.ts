import type { Subscription } from '../../../core/groups/subscription.ts';
import { markOf } from '../../../core/topics/gates.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import type { OrderMqError } from '../../../model/errors.ts';
import { LIMITS, MIB } from '../../../model/limits.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { queueKeyOf } from '../../../store/queue-table.ts';
import { endOffset } from '../../shard/progress.ts';
import type { Exchange, Handlers, Reply } from '../exchange.ts';
import { broadcasterId, checkNotRefused } from './membership.ts';
import { commit, movedError, subscribedQueueOf } from './offsets.ts';
import { passUnwanted } from './pass-unwanted.ts';
import { isRecallable, Place, recallIfStale } from './place.ts';
import { type Sieve, sieveOf, type Verdict } from './sieve.ts';
import { forStockClient } from './stock-records.ts';
import { filterUnsupported } from './unsupported.ts';

/** How far one pull looks for a match before it reports how far it got. */
const SCANNED_MAX = 16_384;
/** A stock consumer sends its offset and tags with each pull, so one that waits for those to change ends early. */
const HELD_UP_MS = 1000;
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
  readonly #sieve: (() => Sieve) | undefined;
  /** Only a stock client has one. */
  readonly #place: Place | undefined;
  /** `push`: it goes by the group's progress. `pull`: by offsets of its own. `broadcast`: it has no progress here. */
  readonly #kind: 'push' | 'pull' | 'broadcast';
  readonly #isMember: boolean;
  #hasWaited = false;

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
    this.#isMember = !!member;
    // The topic may be newer than its last heartbeat.
    if (member?.kind === 'broadcast') this.#topic.noteBroadcaster(broadcasterId(group.name, member));
    this.#sieve = sieveOf(exchange, subscription, this.#kind, member);
    this.#place = exchange.has(ExtraField.ourClient)
      ? undefined
      : new Place(shard, peer, subscription, this.#queueId);
  }

  async answer(): Promise<Reply> {
    const exchange = this.#exchange;
    const { shard, peer } = exchange;
    const subscription = this.#subscription;
    if (this.#kind === 'push') this.#place?.noteClaim(this.#offset);
    const redirection = this.#redirection({ mayArrive: true });
    if (redirection) return redirection;
    if (!this.#sieve)
      return { code: ResponseCode.subscriptionUnknown, remark: 'The subscription is not known yet' };
    if (this.#flags & PullFlag.commit && this.#kind !== 'broadcast')
      commit(exchange, subscription, this.#queueId, this.#kind);
    this.#place?.notePulled(this.#offset, this.#offset);

    const waitMs =
      this.#flags & PullFlag.mayWait
        ? Math.min(exchange.integer('suspendTimeoutMillis', 0), LIMITS.waitMs)
        : 0;
    const startedAtMs = shard.clock.steadyMs();
    const { generation } = subscription;
    for (;;) {
      if (subscription.isDeleted) return this.#reply(ResponseCode.noNewMessage, this.#offset);
      const redirection = this.#redirection();
      if (redirection) return redirection;
      if (subscription.generation !== generation) return this.#reply(ResponseCode.noNewMessage, this.#offset);

      const mark = this.#closedMark();
      const end = Math.min(mark, endOffset(shard, this.#topic, this.#queueId));
      const sieve = this.#sieve();
      if (this.#offset < end) {
        const minOffset = this.#topic.minOffset(this.#queueId);
        const reply = await peer.inTurn(() => this.#read(sieve, minOffset, end));
        if (!reply) continue;
        if (reply !== 'stopped') return reply;
      } else if (this.#offset >= mark && this.#kind === 'pull') {
        await passUnwanted(shard, subscription, { queueId: this.#queueId, mark, sieve, place: this.#place });
      }
      const isHeldUp = this.#offset < end || this.#offset >= mark || this.#isAwaitedAtGate();
      const remainingMs =
        startedAtMs + Math.min(waitMs, isHeldUp ? HELD_UP_MS : Infinity) - shard.clock.steadyMs();
      if (subscription.isDeleted || this.#isOutdated || subscription.generation !== generation) continue;
      if (remainingMs <= 0 || !peer.isOpen || shard.isStopped)
        return this.#reply(ResponseCode.noNewMessage, this.#offset);
      await shard.signals.wait([queueKeyOf(this.#topic.id, this.#queueId), subscription, peer], remainingMs);
      this.#hasWaited = true;
    }
  }

  /** Its client's offset is from before the broker moved the group's. A broadcasting consumer has no part in that. */
  get #isOutdated(): boolean {
    const place = this.#place;
    return !!place && (this.#kind === 'broadcast' ? place.isInFormerTopic : place.isStale);
  }

  /** The answer to a consumer that cannot go on from its offset. */
  #redirection({ mayArrive = false } = {}): Reply | undefined {
    const { shard, peer, request } = this.#exchange;
    const [subscription, queueId, kind] = [this.#subscription, this.#queueId, this.#kind];
    const minOffset = this.#topic.minOffset(queueId);
    const committed = kind === 'broadcast' ? minOffset : subscription.floorOf(queueId);
    if (this.#isOutdated) {
      if (isRecallable(request.language, kind)) {
        // One that has sent no heartbeat yet may be broadcasting. If it is not, its next commit will tell.
        if (this.#isMember) recallIfStale(shard, peer, subscription, queueId);
        // Any answer with an offset in it could become the client's next commit.
        throw movedError(subscription);
      }
      const commits = this.#flags & PullFlag.commit ? this.#exchange.integer('commitOffset') : committed;
      if (this.#offset !== committed || commits !== committed)
        return this.#reply(ResponseCode.offsetMoved, committed);
      if (!mayArrive) return this.#reply(ResponseCode.noNewMessage, committed);
      this.#place!.noteArrived();
      if (kind !== 'broadcast') subscription.moves.setStage(queueId, 'unconfirmed');
    }
    // The offset is from another log, so it says nothing of these messages.
    if (this.#offset > this.#topic.nextOffset(queueId))
      return this.#reply(
        ResponseCode.offsetMoved,
        kind === 'push' ? committed : endOffset(shard, this.#topic, queueId),
      );
    // Java 4 pulls from -1 when its offset query has failed. This answer moves it on without a pause.
    if (this.#place && kind === 'push' && this.#offset < committed)
      return this.#reply(ResponseCode.nothingMatched, committed);
    // Below the queue's minimum, retention has kept this group's unfinished messages.
    const lowest = Math.min(minOffset, committed);
    return this.#offset < lowest ? this.#reply(ResponseCode.offsetMoved, lowest) : undefined;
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

  /** Nothing if the pull must start over. `stopped`: the first message is one that it may neither get nor pass. */
  async #read(sieve: Sieve, minOffset: number, end: number): Promise<Reply | 'stopped' | undefined> {
    const { shard, peer } = this.#exchange;
    if (!peer.isOpen || shard.isStopped) return this.#reply(ResponseCode.noNewMessage, this.#offset);
    const { entries, sizeBytes, nextOffset } = await this.#select(sieve, end);
    if (this.#topic.minOffset(this.#queueId) !== minOffset || this.#isOutdated) return undefined;
    if (nextOffset === this.#offset)
      return this.#hasWaited && this.#place ? this.#reply(ResponseCode.noNewMessage, nextOffset) : 'stopped';
    if (entries.length === 0) return this.#reply(ResponseCode.nothingMatched, nextOffset);

    const { bytes, unreadable } = await peer.whenRoomFor(sizeBytes, () =>
      shard.store.reader.read(entries, peer.storeHost),
    );
    if (this.#isOutdated) return undefined;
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
    sieve: Sieve,
    end: number,
  ): Promise<{ entries: IndexEntry[]; sizeBytes: number; nextOffset: number }> {
    const exchange = this.#exchange;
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
        const verdict = entry.offset < end ? this.#judge(sieve, entry) : 'pass';
        if (verdict === 'stop') return selected;
        selected.nextOffset = Math.min(entry.offset + 1, end);
        if (verdict === 'pass') continue;
        selected.entries.push(entry);
        selected.sizeBytes += entry.sizeBytes;
      }
    }
    return selected;
  }

  #judge(sieve: Sieve, entry: IndexEntry): Verdict {
    const subscription = this.#subscription;
    if (!subscription.isAddressedBy(entry)) return 'pass';
    if (this.#kind === 'push' && subscription.lanes.isFinished(entry)) return 'pass';
    const verdict = sieve.judge(entry.tag);
    // While a pull was held, its client may have changed its tags. The next one will say.
    if (verdict === 'stop' || (verdict === 'pass' && this.#hasWaited && this.#place)) return 'stop';
    if (!sieve.filter.matches(entry.tag)) subscription.counters.countFiltered(entry, sieve.filter);
    return verdict;
  }

  #reply(code: number, nextBeginOffset: number): Reply {
    const { shard } = this.#exchange;
    if (code === ResponseCode.success || code === ResponseCode.nothingMatched)
      this.#place?.notePulled(nextBeginOffset, nextBeginOffset);
    if (code !== ResponseCode.noNewMessage)
      this.#subscription.moves.noteServed(this.#queueId, nextBeginOffset);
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
      fields[ExtraField.logPosition] = shard.store.catalog.end;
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
