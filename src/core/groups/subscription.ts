import { type LaneId, laneOf, type Ordering } from '../../model/consuming.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import type { IndexEntry } from '../../model/log.ts';
import { ALL_TAGS, TagFilter } from '../../model/tag-filter.ts';
import type { Context, Link } from '../context.ts';
import { Lanes } from '../lanes/lanes.ts';
import { LateCommits } from '../queues/late-commits.ts';
import { QueueFailures } from '../queues/queue-failures.ts';
import { QueueLocks } from '../queues/queue-locks.ts';
import { QueueMoves } from '../queues/queue-moves.ts';
import type { SubscriptionRecord, SubscriptionTerms, TopicRecord } from '../records.ts';
import { closedGates, type Gate, markOf } from '../topics/gates.ts';
import type { Topic } from '../topics/topic.ts';
import { Filters } from './filters.ts';
import { Member } from './member.ts';
import { StockTags } from './stock-tags.ts';
import { SubscriptionCounters } from './subscription-counters.ts';

/**
 * Where one group stands on one topic. A message is finished if it is below its queue's offset, or if the
 * lanes say so. Both always count, which is how a group changes its ordering and keeps its place.
 */
export class Subscription {
  readonly group: string;
  readonly topicName: string;
  /** A group may subscribe before the topic exists. */
  topic: Topic | undefined;
  terms: SubscriptionTerms = { tags: '*', ordering: 'queue', holdsLog: false, usesLocks: false };
  filter = ALL_TAGS;
  /** How often it has been reset. */
  generation = 0;
  isDeleted = false;
  /** A client has asked for its offsets, as one that means to commit does. Not stored. */
  hasReadOffsets = false;
  readonly members = new Map<string, Member>();
  readonly moves: QueueMoves;
  readonly filters: Filters;
  readonly stockTags = new StockTags(this);
  readonly locks: QueueLocks;
  readonly lateCommits = new LateCommits(this);
  readonly queueFailures: QueueFailures;
  readonly lanes: Lanes;
  readonly counters = new SubscriptionCounters(this);
  readonly #context: Context;
  #hasUnsaved = false;
  #offsets: (number | undefined)[] = [];
  /** Every pull asks for the closed gates, and finding them takes a pass over all queues. */
  #closed: { record: TopicRecord; minOffsetChanges: number; gates: (Gate | undefined)[] } | undefined;

  constructor(group: string, topicName: string, topic: Topic | undefined, context: Context) {
    this.group = group;
    this.topicName = topicName;
    this.topic = topic;
    this.#context = context;
    this.moves = new QueueMoves(this, context);
    this.filters = new Filters(this, context.clock);
    this.locks = new QueueLocks(this, context);
    this.queueFailures = new QueueFailures(this, context);
    this.lanes = new Lanes(this, context);
  }

  get ordering(): Ordering {
    return this.terms.ordering;
  }

  committed(queueId: number): number | undefined {
    return this.#offsets[queueId];
  }

  /** Everything below this offset is finished, or was gone before the group came. */
  readonly floorOf = (queueId: number): number =>
    this.#offsets[queueId] ?? this.topic?.minOffset(queueId) ?? 0;

  laneOf({ key, queueId }: Pick<IndexEntry, 'key' | 'queueId'>): LaneId {
    return laneOf(key, queueId, this.topic!.record.global);
  }

  /** A redriven dead letter is for one group alone. */
  isAddressedBy({ onlyGroup }: IndexEntry): boolean {
    return onlyGroup === undefined || onlyGroup === this.group;
  }

  isFinished(entry: IndexEntry): boolean {
    return entry.offset < this.floorOf(entry.queueId) || this.lanes.isFinished(entry);
  }

  wants(entry: IndexEntry): boolean {
    return this.isAddressedBy(entry) && this.filter.matches(entry.tag);
  }

  isWaiting(entry: IndexEntry): boolean {
    return this.wants(entry) && !this.isFinished(entry);
  }

  /** How far back it can go. Below the queue's minimum, retention has kept only what was unfinished. */
  lowestOffset(queueId: number): number {
    return Math.min(this.floorOf(queueId), this.topic!.minOffset(queueId));
  }

  /** For each queue, the gate at which a consumer that commits offsets must wait. */
  closedGates(): readonly (Gate | undefined)[] {
    const { record, readQueueCount, minOffsetChanges } = this.topic!;
    if (this.#closed?.record !== record || this.#closed.minOffsetChanges !== minOffsetChanges) {
      const hasFinishedUpTo = (gate: Gate, queueId: number): boolean =>
        this.floorOf(queueId) >= markOf(gate, queueId);
      this.#closed = {
        record,
        minOffsetChanges,
        gates: closedGates(record.gates, readQueueCount, hasFinishedUpTo),
      };
    }
    return this.#closed.gates;
  }

  change(changes: Partial<SubscriptionTerms>): void {
    const before = this.terms;
    const after = { ...before, ...changes };
    if (Object.entries(after).every(([name, value]) => before[name as keyof SubscriptionTerms] === value))
      return;
    this.commit({ type: 'subscription', ...after });
    if (after.ordering !== before.ordering || after.tags !== before.tags) this.lanes.reconsider();
    if (after.ordering === 'key' || after.tags !== before.tags)
      for (const queueId of this.queueFailures.queueIds()) this.queueFailures.set(queueId, undefined);
    this.#context.events.subscriptionChanged(this);
  }

  /** A client's commit. It cannot go back into what retention has thinned out. */
  commitOffset(queueId: number, offset: number): void {
    const topic = this.topic!;
    topic.checkQueue(queueId);
    if (offset > topic.nextOffset(queueId)) {
      const end = `the end of queue ${queueId} of ${quote(topic.name)}, ${topic.nextOffset(queueId)}`;
      throw new OrderMqError('INVALID_ARGUMENT', `The offset ${offset} is beyond ${end}`);
    }
    this.setOffsets([[queueId, Math.max(offset, this.lowestOffset(queueId))]]);
  }

  setOffsets(offsets: [queueId: number, offset: number][]): void {
    const changed = offsets.filter(([queueId, offset]) => offset !== this.#offsets[queueId]);
    if (changed.length === 0) return;
    for (const [queueId, offset] of changed) {
      if (offset !== this.floorOf(queueId) && this.queueFailures.on(queueId))
        this.queueFailures.set(queueId, undefined);
    }
    this.change({ holdsLog: true });
    const movesGates = this.#crossesMark(changed);
    this.commit({ type: 'offsets', offsets: changed });
    if (movesGates) this.#context.events.subscriptionChanged(this);
  }

  /** Makes all from a position on unfinished, and finishes nothing. `offsets` are that position's. */
  rewind(offsets: readonly number[], position: number, metAgain: ReadonlyMap<LaneId, number>): void {
    this.#moveOffsets(offsets.map((offset, queueId) => Math.min(offset, this.floorOf(queueId))));
    this.lanes.rewind(position, metAgain);
  }

  /** Makes all from these offsets on unfinished, and all before them finished. */
  reset(offsets: readonly number[]): void {
    this.#moveOffsets(offsets);
    this.lanes.rewind(0);
  }

  /** Passes over a lane's or queue's first unfinished message. */
  pass(entry: IndexEntry, reason: 'skipped' | 'deadLettered' | 'filtered'): void {
    if (reason === 'filtered') this.counters.countFiltered(entry);
    else this.counters.count(reason);
    if (this.ordering === 'key') return this.lanes.pass(this.laneOf(entry), entry.position);
    this.setOffsets([[entry.queueId, entry.offset + 1]]);
    this.locks.renewEpoch(entry.queueId);
  }

  /** Finds a member that is making a request, and renews its lease. */
  hearFrom(memberId: string, link: Link): Member | undefined {
    const member = this.members.get(memberId);
    if (!member) return undefined;
    if (member.awaySincePosition !== undefined) this.commit({ type: 'memberAway', id: memberId });
    member.link = link;
    member.renew(this.#context.clock.steadyMs());
    return member;
  }

  /** Its idle queues must not wait for its slowest handler. */
  noteClosing(member: Member): void {
    if (member.isClosing) return;
    member.isClosing = true;
    this.#context.events.rebalanceNeeded(this.group);
  }

  removeMember(member: Member): void {
    this.lanes.revokeAfter(member);
    for (const { queueId } of this.locks) this.locks.release(member.id, queueId);
    this.commit({ type: 'memberLeft', id: member.id });
    this.#context.events.rebalanceNeeded(this.group);
    this.#context.events.subscriptionChanged(this);
  }

  /** Ends the leases that have run out. */
  tick(nowMs: number): void {
    for (const member of this.members.values()) {
      if (member.expiresAtMs > nowMs) continue;
      const locks = [...this.locks].filter(({ holder }) => holder === member.id);
      this.lanes.noteCrash(member);
      this.lanes.lateAcks.recall(member);
      this.queueFailures.noteCrash(member, locks);
      // One that this broker has never heard may be from a history that was rolled back.
      if (member.link) this.lateCommits.noteLapsed(locks);
      this.removeMember(member);
    }
    for (const { holder, queueId, expiresAtMs } of this.locks) {
      // Its holder's last request may have renewed the membership alone, and the crash is still to be noted.
      const graceMs = this.members.get(holder)?.leaseMs ?? 0;
      if (expiresAtMs + graceMs <= nowMs) this.locks.release(holder, queueId);
    }
  }

  /** Begins to lead, after a replay. */
  start(position: number): void {
    for (const member of this.members.values()) {
      member.renew(this.#context.clock.steadyMs());
      if (member.awaySincePosition === undefined)
        this.commit({ type: 'memberAway', id: member.id, position });
    }
    this.moves.start();
    this.locks.restartLeases();
    this.lanes.start();
    this.#context.events.subscriptionChanged(this);
  }

  commit(record: SubscriptionRecord): void {
    this.#context.commit(this.#addressed(record));
  }

  /** Logs, at the end of the batch, a change that was already made in memory. */
  saveLater(record: () => SubscriptionRecord): void {
    const { log } = this.#context;
    this.#hasUnsaved = true;
    log.defer(() => {
      this.#hasUnsaved = false;
      if (!this.isDeleted) log.appendState(this.#addressed(record()));
    });
  }

  /** The log will reach this far with all that has changed here. */
  get logPosition(): number {
    return this.#context.log.nextPosition + (this.#hasUnsaved ? 1 : 0);
  }

  /** The topic was created or resized. A group that is already here starts new queues at their beginning. */
  applyQueues(topic: Topic, firstNewQueueId: number): void {
    this.topic = topic;
    if (!this.terms.holdsLog) return;
    for (const queueId of topic.queueIds.slice(firstNewQueueId))
      this.#offsets[queueId] ??= topic.minOffset(queueId);
  }

  apply(record: SubscriptionRecord): void {
    switch (record.type) {
      case 'subscription': {
        const { tags, tagsSinceMs, formerTags, ordering, holdsLog, usesLocks } = record;
        this.terms = { tags, tagsSinceMs, formerTags, ordering, holdsLog, usesLocks };
        this.filter = new TagFilter(tags);
        return;
      }
      case 'offsets':
        if (this.#crossesMark(record.offsets)) this.#closed = undefined;
        for (const [queueId, offset] of record.offsets) this.#offsets[queueId] = offset;
        return;
      case 'reset':
        this.generation = record.generation;
        this.#offsets = [...record.offsets];
        this.#closed = undefined;
        this.counters.applyReset();
        return this.queueFailures.applyReset();
      case 'resetPending':
        return this.moves.apply(record);
      case 'stockTags':
        return this.stockTags.apply(record);
      case 'member':
        this.members.set(record.id, new Member({ tags: this.terms.tags, ...record }));
        return;
      case 'memberAway': {
        const member = this.members.get(record.id);
        if (member) member.awaySincePosition = record.position;
        return;
      }
      case 'memberLeft':
        this.members.delete(record.id);
        return;
      case 'lock':
        this.lateCommits.noteTaken(record.queueId);
        return this.locks.applyLock(record);
      case 'unlock':
        return this.locks.applyUnlock(record.queueId);
      case 'queueFailure':
        return this.queueFailures.applyFailure(record.queueId, record.failure);
      case 'queueCareful':
        return this.queueFailures.applyCareful(record.queueId, record.until);
      case 'tally':
        return this.counters.apply(record);
      case 'lanes':
        return this.lanes.table.apply(record);
      default:
        throw unknownRecord(record);
    }
  }

  *snapshot(): Generator<SubscriptionRecord & { group: string; topic: string }> {
    for (const record of this.#records()) yield this.#addressed(record);
  }

  /** Holders keep their locks and lanes until their running handlers end, but what they report is void. */
  #moveOffsets(offsets: readonly number[]): void {
    const { queueIds } = this.topic!;
    const kept = queueIds.map((queueId) => Math.max(offsets[queueId] ?? 0, this.lowestOffset(queueId)));
    this.change({ holdsLog: true });
    this.commit({ type: 'reset', generation: this.generation + 1, offsets: kept });
    this.moves.begin(queueIds);
    for (const queueId of queueIds) this.locks.renewEpoch(queueId, { isReset: true });
    this.#context.events.subscriptionChanged(this);
  }

  /** Whether these offsets could open or close a gate. */
  #crossesMark(offsets: readonly [queueId: number, offset: number][]): boolean {
    return !!this.topic?.record.gates.some((gate) =>
      offsets.some(([id, offset]) => this.floorOf(id) >= markOf(gate, id) !== offset >= markOf(gate, id)),
    );
  }

  *#records(): Generator<SubscriptionRecord> {
    const offsets = this.#offsets.flatMap((offset, id): [number, number][] =>
      offset === undefined ? [] : [[id, offset]],
    );
    yield { type: 'subscription', ...this.terms };
    yield { type: 'reset', generation: this.generation, offsets: [] };
    yield { type: 'offsets', offsets };
    yield* this.moves.snapshot();
    yield* this.stockTags.snapshot();
    for (const member of this.members.values()) {
      const { id, awaySincePosition: position } = member;
      yield member.toRecord();
      if (position !== undefined) yield { type: 'memberAway', id, position };
    }
    yield* this.locks.snapshot();
    yield* this.queueFailures.snapshot();
    yield this.counters.toRecord();
    yield* this.lanes.table.snapshot();
  }

  #addressed(record: SubscriptionRecord): SubscriptionRecord & { group: string; topic: string } {
    return { ...record, group: this.group, topic: this.topicName };
  }
}

export function unknownRecord(record: never): OrderMqError {
  const { type } = record as { type: unknown };
  return new OrderMqError(
    'DATA_FORMAT',
    `The log has a record of the unknown type ${String(type)}: upgrade ordermq`,
  );
}
