import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import type { OrderMqError } from '../../../model/errors.ts';
import { LIMITS } from '../../../model/limits.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { countRecords } from '../../../protocol/message/record-list.ts';
import { queueKeyOf } from '../../../store/queue-table.ts';
import { judgeFirst, readErrorOf } from '../../shard/page-reader.ts';
import { endOffset } from '../../shard/queue-offsets.ts';
import { browse, isBrowsing } from '../browse.ts';
import type { RequestContext } from '../context.ts';
import { broadcasterId } from '../stock-members.ts';
import { broadcasterTarget } from './broadcast-moves.ts';
import { movedError, takeCommit } from './offsets.ts';
import { passUnwanted } from './pass-unwanted.ts';
import { isRecallable, ClientOffset, recallIfStale } from './client-offset.ts';
import { QueueGates } from './queue-gates.ts';
import { checkNotRefused, type QueueReader, subscribe } from './queue-reader.ts';
import { type NamedFilter, type PullFilter, pullFilterOf, type Verdict } from './pull-filter.ts';

/** How far one pull looks for a match before it reports how far it got. */
const SCANNED_MAX = 16_384;
/** A stock consumer sends its offset and tags with each pull, so one that waits for those to change ends early. */
const HELD_UP_MS = 1000;

export interface PullRequest extends QueueReader, NamedFilter {
  readonly offset: number;
  /** Of one of our members that orders by queue. */
  readonly member: string | undefined;
  /** An offset to commit first. */
  readonly commitOffset: number | undefined;
  readonly maxMessages: number;
  readonly maxBytes: number;
  readonly waitMs: number;
}

export interface PullOutcome {
  /**
   * - `found`: `records` has some, in the layout of the log.
   * - `unmatched`: all up to `nextOffset` was left out, and there may be more.
   * - `none`: nothing for now.
   * - `moved`: the reader cannot go on from its offset, and must go to `nextOffset`.
   */
  readonly status: 'found' | 'unmatched' | 'none' | 'moved';
  readonly records?: Buffer;
  readonly nextOffset: number;
  readonly topic: Topic;
  /** Where the group stood as the answer was made. */
  readonly generation: number;
  readonly committed: number | undefined;
}

interface Selected {
  readonly entries: IndexEntry[];
  sizeBytes: number;
  nextOffset: number;
  /** Why the message at `nextOffset` could not be judged. */
  error?: OrderMqError | undefined;
}

/** Nothing if the reader names no filter, and no heartbeat has told which it has. */
export function pull(context: RequestContext, request: PullRequest): Promise<PullOutcome | undefined> {
  return isBrowsing(request) ? browse(context, request) : new Pull(context, request).answer();
}

class Pull {
  readonly #context: RequestContext;
  readonly #request: PullRequest;
  readonly #topic: Topic;
  readonly #queueId: number;
  readonly #subscription: Subscription;
  readonly #offset: number;
  readonly #pullFilter: PullFilter | undefined;
  /** Only a stock client has one. */
  readonly #clientOffset: ClientOffset | undefined;
  /** `push`: it goes by the group's progress. `pull`: by offsets of its own. `broadcast`: it has no progress here. */
  readonly #kind: 'push' | 'pull' | 'broadcast';
  readonly #isMember: boolean;
  readonly #gates: QueueGates;
  #hasWaited = false;

  constructor(context: RequestContext, request: PullRequest) {
    const { client, shard } = context;
    checkNotRefused(context, request.group);
    // A former member's offset may be from a topic that has since been deleted and made again.
    if (request.member !== undefined) shard.state.membership.get({ ...request, member: request.member });
    this.#context = context;
    this.#request = request;
    this.#offset = request.offset;
    this.#queueId = request.queueId;
    ({ topic: this.#topic, subscription: this.#subscription } = subscribe(shard, request));

    const subscription = this.#subscription;
    const group = shard.state.groups.get(subscription.group);
    const member = group.stockMemberOn(client);
    const undeclaredKind = request.filter === undefined ? 'push' : 'pull';
    this.#kind = request.member === undefined ? (member?.kind ?? undeclaredKind) : 'push';
    this.#isMember = !!member;
    this.#gates = new QueueGates(subscription, this.#queueId, this.#kind, shard.clock);
    // The topic may be newer than its last heartbeat.
    if (member?.kind === 'broadcast') this.#topic.noteBroadcaster(broadcasterId(group.name, member));
    this.#pullFilter = pullFilterOf(context, request, subscription, this.#kind, member);
    this.#clientOffset = request.isStock
      ? new ClientOffset(shard, client, subscription, this.#queueId)
      : undefined;
  }

  async answer(): Promise<PullOutcome | undefined> {
    const context = this.#context;
    const { shard, client } = context;
    const subscription = this.#subscription;
    if (this.#kind === 'push') this.#clientOffset?.noteClaim(this.#offset);
    const redirection = this.#redirection({ mayArrive: true });
    if (redirection) return redirection;
    const pullFilter = this.#pullFilter;
    if (!pullFilter) return undefined;
    const { commitOffset: offset } = this.#request;
    if (offset !== undefined && this.#kind !== 'broadcast')
      takeCommit(context, this.#request, { subscription, kind: this.#kind, offset });
    this.#clientOffset?.notePulled(this.#offset, this.#offset);

    const waitMs = Math.min(this.#request.waitMs, LIMITS.waitMs);
    const startedAtMs = shard.clock.steadyMs();
    const { generation } = subscription;
    for (;;) {
      if (subscription.isDeleted) return this.#outcome('none', this.#offset);
      this.#topic.checkIsReadable();
      const redirection = this.#redirection();
      if (redirection) return redirection;
      if (subscription.generation !== generation) return this.#outcome('none', this.#offset);

      const mark = this.#gates.closedMark(this.#offset);
      const end = Math.min(mark, endOffset(shard.store.catalog, this.#topic, this.#queueId));
      if (this.#offset < end) {
        const minOffset = this.#topic.minOffset(this.#queueId);
        const outcome = await client.inTurn(() => this.#read(pullFilter, minOffset, end));
        if (!outcome) continue;
        if (outcome !== 'stopped') return outcome;
      } else if (this.#offset >= mark && this.#kind === 'pull') {
        await passUnwanted(shard, subscription, {
          queueId: this.#queueId,
          mark,
          pullFilter,
          clientOffset: this.#clientOffset,
        });
      }
      const isHeldUp = this.#offset < end || this.#offset >= mark || this.#gates.isAwaited;
      const remainingMs =
        startedAtMs + Math.min(waitMs, isHeldUp ? HELD_UP_MS : Infinity) - shard.clock.steadyMs();
      if (subscription.isDeleted || this.#isOutdated || subscription.generation !== generation) continue;
      if (remainingMs <= 0 || !client.isOpen || shard.isStopped) return this.#outcome('none', this.#offset);
      await shard.signals.wait(
        [queueKeyOf(this.#topic.id, this.#queueId), subscription, client],
        remainingMs,
      );
      this.#hasWaited = true;
    }
  }

  /** Its client's offset is from before the broker moved the group's. A broadcasting consumer has no part in that. */
  get #isOutdated(): boolean {
    const clientOffset = this.#clientOffset;
    return (
      !!clientOffset && (this.#kind === 'broadcast' ? clientOffset.isInFormerTopic : clientOffset.isStale)
    );
  }

  /** The answer to a consumer that cannot go on from its offset. */
  #redirection({ mayArrive = false } = {}): PullOutcome | undefined {
    const { shard, client } = this.#context;
    const [subscription, queueId, kind] = [this.#subscription, this.#queueId, this.#kind];
    const minOffset = this.#topic.minOffset(queueId);
    const committed = kind === 'broadcast' ? minOffset : subscription.floorOf(queueId);
    if (this.#isOutdated) {
      const commits = this.#request.commitOffset ?? committed;
      const isThere = this.#offset === committed && commits === committed;
      if (isRecallable(this.#request.language, kind) && !(isThere && this.#clientOffset!.isOnItsWay)) {
        // One that has sent no heartbeat yet may be broadcasting. If it is not, its next commit will tell.
        if (this.#isMember) recallIfStale(shard, client, subscription, queueId);
        // Any answer with an offset in it could become the client's next commit.
        throw movedError(subscription);
      }
      if (!isThere) return this.#outcome('moved', committed);
      if (!mayArrive) return this.#outcome('none', committed);
      this.#clientOffset!.noteArrived();
      if (kind !== 'broadcast') subscription.moves.setStage(queueId, 'unconfirmed');
    }
    const target =
      kind === 'broadcast' ? broadcasterTarget(shard, client, subscription, this.#request) : undefined;
    // After `moved`, Java 4 would read its own file again.
    if (target !== undefined) return this.#outcome('unmatched', target);
    // The offset is from another log, so it says nothing of these messages.
    if (this.#offset > this.#topic.nextOffset(queueId))
      return this.#outcome(
        'moved',
        kind === 'push' ? committed : endOffset(shard.store.catalog, this.#topic, queueId),
      );
    // Java 4 pulls from -1 when its offset query has failed. This answer moves it on without a pause.
    if (this.#clientOffset && kind === 'push' && this.#offset < committed)
      return this.#outcome('unmatched', committed);
    // Below the queue's minimum, retention has kept this group's unfinished messages.
    const lowest = Math.min(minOffset, committed);
    return this.#offset < lowest ? this.#outcome('moved', lowest) : undefined;
  }

  /** Nothing if the pull must start over. `stopped`: the first message is one that it may neither get nor pass. */
  async #read(
    pullFilter: PullFilter,
    minOffset: number,
    end: number,
  ): Promise<PullOutcome | 'stopped' | undefined> {
    const { shard, client } = this.#context;
    if (!client.isOpen || shard.isStopped) return this.#outcome('none', this.#offset);
    const { entries, sizeBytes, nextOffset, error: readError } = await this.#select(pullFilter, end);
    if (this.#topic.minOffset(this.#queueId) !== minOffset || this.#isOutdated) return undefined;
    if (readError && nextOffset === this.#offset) return this.#giveUp(readError);
    if (nextOffset === this.#offset)
      return this.#hasWaited && this.#clientOffset ? this.#outcome('none', nextOffset) : 'stopped';
    if (entries.length === 0) return this.#outcome('unmatched', nextOffset);

    const { bytes, unreadable } = await client.whenRoomFor(sizeBytes, () =>
      shard.store.reader.read(entries, client.storeHost),
    );
    if (this.#isOutdated) return undefined;
    if (unreadable.size === 0) return this.#outcome('found', nextOffset, bytes);
    const soundCount = entries.findIndex(({ position }) => unreadable.has(position));
    const bad = entries[soundCount]!;
    const error = unreadable.get(bad.position)!;
    if (error.code === 'MESSAGE_NOT_FOUND' || bad.offset === this.#offset) return this.#giveUp(error);
    if (soundCount === 0) return this.#outcome('unmatched', bad.offset);
    const soundBytes = entries.slice(0, soundCount).reduce((sum, entry) => sum + entry.sizeBytes, 0);
    return this.#outcome('found', bad.offset, bytes.subarray(0, soundBytes));
  }

  /**
   * Throws, unless retention took the message and the pull must start over. Our member pulls again and again,
   * and its queue parks once it has committed up to the damage.
   */
  #giveUp(error: OrderMqError): undefined {
    if (error.code === 'MESSAGE_NOT_FOUND') return undefined;
    const { isDeleted, locks, floorOf, queueFailures } = this.#subscription;
    const { member } = this.#request;
    const isHolder = member !== undefined && !isDeleted && locks.heldBy(member, this.#queueId);
    if (isHolder && error.code === 'DATA_DAMAGED' && floorOf(this.#queueId) === this.#offset)
      queueFailures.park(this.#queueId, error.message);
    throw error;
  }

  async #select(pullFilter: PullFilter, end: number): Promise<Selected> {
    const { store } = this.#context.shard;
    const maxMessages = Math.max(1, Math.min(this.#request.maxMessages, LIMITS.readMessages));
    const maxBytes = Math.max(1, Math.min(this.#request.maxBytes, LIMITS.readBytes));
    const selected: Selected = { entries: [], sizeBytes: 0, nextOffset: this.#offset };
    const isFull = (): boolean => selected.entries.length >= maxMessages || selected.sizeBytes >= maxBytes;
    const isJudged = (entry: IndexEntry): boolean => this.#isJudged(entry, end);
    /** False if it stopped at one. */
    const take = (entries: readonly IndexEntry[]): boolean => {
      for (const entry of entries) {
        if (isFull()) break;
        selected.error = readErrorOf(entry);
        if (selected.error) return false;
        const verdict = isJudged(entry) ? this.#judge(pullFilter, entry) : 'pass';
        if (verdict === 'stop') return false;
        selected.nextOffset = Math.min(entry.offset + 1, end);
        if (verdict === 'pass') continue;
        selected.entries.push(entry);
        selected.sizeBytes += entry.sizeBytes;
      }
      return true;
    };

    const demand = { needsProperties: pullFilter.needsProperties, isJudged };
    for (let scanned = 0; selected.nextOffset < end && scanned < SCANNED_MAX && !isFull();) {
      const pageSize = Math.max(maxMessages - selected.entries.length, scanned);
      const page = await store.catalog.scanQueue(
        this.#topic.id,
        this.#queueId,
        selected.nextOffset,
        pageSize,
      );
      if (page.length === 0) selected.nextOffset = end;
      scanned += page.length;
      // A page that is too much for one step ends the pull, which bounds what it reads.
      if (!(await judgeFirst(store, page, demand, (first) => take(first) && first.length === page.length)))
        break;
    }
    return selected;
  }

  /** Whether it is for the filter to say what becomes of an entry. All others are passed. */
  #isJudged(entry: IndexEntry, end: number): boolean {
    const subscription = this.#subscription;
    if (entry.offset >= end || !subscription.isAddressedBy(entry)) return false;
    return this.#kind !== 'push' || !subscription.lanes.isFinished(entry);
  }

  #judge(pullFilter: PullFilter, entry: IndexEntry): Verdict {
    const subscription = this.#subscription;
    const verdict = pullFilter.judge(entry);
    // While a pull was held, its client may have changed its filter. The next one will say.
    if (verdict === 'stop' || (verdict === 'pass' && this.#hasWaited && this.#clientOffset)) return 'stop';
    const counted = pullFilter.counted();
    if (!counted.matches(entry)) subscription.counters.countFiltered(entry, counted);
    return verdict;
  }

  #outcome(status: PullOutcome['status'], nextOffset: number, records?: Buffer): PullOutcome {
    if (status === 'found' || status === 'unmatched') this.#clientOffset?.notePulled(nextOffset, nextOffset);
    if (status !== 'none') this.#subscription.moves.noteServed(this.#queueId, nextOffset);
    const { throughput } = this.#context.shard;
    if (records) throughput.delivered.add(this.#subscription, countRecords(records), records.length);
    else throughput.noteMissed();
    if (this.#kind !== 'broadcast') throughput.notePulled(this.#subscription, this.#queueId, nextOffset);
    this.#context.isAnswerDurable = status !== 'moved' && !this.#gates.isCrossed(this.#offset, nextOffset);
    const [generation, committed] = [
      this.#subscription.generation,
      this.#subscription.committed(this.#queueId),
    ];
    return { status, records, nextOffset, topic: this.#topic, generation, committed };
  }
}
