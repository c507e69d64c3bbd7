// How the broker's offset for a queue wins over a stock client's own. See `OffsetMoves`.
//
// A push consumer is recalled: told to drop the queue with all that it has cached, after which it asks for the
// offset. Pull consumers ignore that request, so they are sent to the offset by the answer to a pull.
import type { Link } from '../../../core/context.ts';
import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { MessageQueue } from '../../../model/descriptions.ts';
import type { Shard } from '../../shard/shard.ts';

/** A recall takes a client 10 s. One that has not come back long after that is told again. */
const RECALL_MS = 30_000;
/** Of one connection. Enough for a held pull on every queue of the largest topics. */
const QUEUES_MAX = 40_000;
/** The clients that are known to drop their cache when they are recalled. */
const RECALLABLE: ReadonlySet<string> = new Set(['JAVA', 'GO', 'CPP']);

/** What a connection has been told of one queue of one group. */
interface Told {
  topicId: number;
  /** The log's position when it was last known to be at the group's offset. */
  position: number;
  /** The offsets that it has pulled since. */
  pulled: { from: number; until: number } | undefined;
  recalledAtMs: number;
  /** It has asked for the offset since it was recalled, but is believed only once it pulls from there. */
  isOnItsWay?: boolean;
}

const toldByLink = new WeakMap<Link, Map<string, Told>>();

/** Where one stock connection takes itself to be in one queue. */
export class ClientOffset {
  readonly #shard: Shard;
  readonly #subscription: Subscription;
  readonly #queueId: number;
  readonly #told: Told;

  /** The subscription must have its topic. */
  constructor(shard: Shard, link: Link, subscription: Subscription, queueId: number) {
    this.#shard = shard;
    this.#subscription = subscription;
    this.#queueId = queueId;
    const byQueue = toldByLink.get(link) ?? toldByLink.set(link, new Map()).get(link)!;
    const key = `${queueId}\0${subscription.group}\0${subscription.topicName}`;
    if (!byQueue.has(key)) {
      if (byQueue.size >= QUEUES_MAX) byQueue.delete(byQueue.keys().next().value!);
      const position = subscription.moves.stageOf(queueId) === 'pending' ? -1 : shard.log.nextPosition;
      byQueue.set(key, {
        topicId: subscription.topic!.id,
        position,
        pulled: undefined,
        recalledAtMs: -Infinity,
      });
    }
    this.#told = byQueue.get(key)!;
  }

  /** Its offsets are from a deleted topic with the same name. */
  get isInFormerTopic(): boolean {
    return this.#told.topicId !== this.#subscription.topic!.id;
  }

  /** What it pulls and commits is from before the broker moved the offset. */
  get isStale(): boolean {
    const { moves } = this.#subscription;
    return (
      this.isInFormerTopic ||
      moves.stageOf(this.#queueId) === 'pending' ||
      moves.hasMovedSince(this.#queueId, this.#told.position)
    );
  }

  get needsRecall(): boolean {
    return this.isStale && this.#shard.clock.steadyMs() - this.#told.recalledAtMs >= RECALL_MS;
  }

  get isOnItsWay(): boolean {
    return this.#told.isOnItsWay ?? false;
  }

  noteOnItsWay(): void {
    this.#told.isOnItsWay = true;
  }

  noteRecalled(): void {
    this.#told.isOnItsWay = false;
    this.#told.recalledAtMs = this.#shard.clock.steadyMs();
  }

  /** It has been given the group's offset, or pulls from there. */
  noteArrived(): void {
    const [topicId, position] = [this.#subscription.topic!.id, this.#shard.log.nextPosition];
    Object.assign(this.#told, {
      topicId,
      position,
      pulled: undefined,
      recalledAtMs: -Infinity,
      isOnItsWay: false,
    } satisfies Told);
  }

  /** The offset at which a push consumer says it is. */
  noteClaim(offset: number): void {
    if (!this.isStale) this.#subscription.moves.beginIfUnreached(this.#queueId, offset);
  }

  notePulled(from: number, until: number): void {
    const pulled = (this.#told.pulled ??= { from: this.#subscription.floorOf(this.#queueId), until });
    pulled.from = Math.min(pulled.from, from);
    pulled.until = Math.max(pulled.until, until);
  }

  /** The broker has raised the offset over messages that it pulled, and that were left out. */
  notePassed(): void {
    this.#told.pulled = undefined;
    this.#subscription.moves.setStage(this.#queueId, 'unconfirmed');
  }

  /** Whether a commit can come from what it has done since the last move. */
  couldCommit(offset: number): boolean {
    if (this.isStale) return false;
    const { moves, floorOf } = this.#subscription;
    if (moves.stageOf(this.#queueId) !== 'unconfirmed' || offset === floorOf(this.#queueId)) return true;
    const { pulled } = this.#told;
    return !!pulled && pulled.from <= offset && offset <= pulled.until;
  }
}

/** Until its heartbeat, a client's `kind` is not known. A recall does nothing to those that do not push. */
export function isRecallable(language: string, kind: StockMember['kind'] = 'push'): boolean {
  return kind === 'push' && RECALLABLE.has(language);
}

/** C++ does not rest after a recall, so a pull or a commit from before it may follow its request for the offset. */
export function restsAfterRecall(language: string): boolean {
  return language !== 'CPP';
}

/** Recalls the stock members that may hold a queue whose offset has just been moved. */
export function recallMembers(shard: Shard, subscription: Subscription): void {
  const { topic, topicName, moves, locks } = subscription;
  const group = shard.state.groups.get(subscription.group);
  const moved = topic?.queueIds.filter((queueId) => moves.stageOf(queueId) === 'pending') ?? [];
  for (const { id, link, language, kind, filters } of group.stockMembers.values()) {
    if (!isRecallable(language, kind) || !filters.has(topicName)) continue;
    const name = group.holderName(id, link);
    const mayHold = (queueId: number): boolean => (locks.on(queueId)?.holder ?? name) === name;
    recall(shard, link, subscription, moved.filter(mayHold));
  }
}

/** For a connection that has just shown that it has this queue. Each recall pauses it, so one names all queues. */
export function recallIfStale(shard: Shard, link: Link, subscription: Subscription, queueId: number): void {
  if (new ClientOffset(shard, link, subscription, queueId).needsRecall)
    recall(shard, link, subscription, subscription.topic!.queueIds);
}

function recall(shard: Shard, link: Link, subscription: Subscription, queueIds: readonly number[]): void {
  const recalled: MessageQueue[] = [];
  for (const queueId of queueIds) {
    const clientOffset = new ClientOffset(shard, link, subscription, queueId);
    if (!clientOffset.needsRecall) continue;
    clientOffset.noteRecalled();
    recalled.push({ brokerName: shard.name, queueId, topic: subscription.topicName });
  }
  if (recalled.length === 0) return;
  const send = (): void => link.recall(subscription.group, recalled);
  // If the move never becomes durable, the shard stops, and there is nothing to tell.
  Promise.resolve(shard.log.durable()).then(send, () => {});
}
