// How a reset reaches broadcasting consumers, whose offsets are in their own files.
//
// A recall makes a client drop what it has cached, but Java 4 then goes on from its file, which is still as it
// was. So the new offset is also the answer to each of its pulls, until one starts there.
import type { Link } from '../../../core/context.ts';
import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Shard } from '../../shard/shard.ts';
import { isRecallable } from './client-offset.ts';
import { movedError } from './offsets.ts';

/** Until then a pull may be from before the recall. Java rests for 10 s after one, and C++ gets its own late. */
const RECALL_ARRIVAL_MS: ReadonlyMap<string, number> = new Map([
  ['JAVA', 5000],
  ['CPP', 1000],
]);

interface Move {
  /** By queue, until the client has pulled from there. */
  readonly offsets: Map<number, number>;
  readonly believedFromMs: number;
}

const moves = new WeakMap<Subscription, WeakMap<Link, Move>>();

export function broadcastersOf(shard: Shard, { group, topicName }: Subscription): StockMember[] {
  return [...shard.state.groups.get(group).stockMembers.values()].filter(
    ({ kind, filters }) => kind === 'broadcast' && filters.has(topicName),
  );
}

/** Sends the members that are connected to these offsets, by queue. Nothing is stored, so nothing holds the log. */
export function moveBroadcasters(shard: Shard, subscription: Subscription, offsets: readonly number[]): void {
  const { group, topicName: topic } = subscription;
  const queues = offsets.map((_, queueId) => ({ brokerName: shard.name, queueId, topic }));
  const byLink = new WeakMap<Link, Move>();
  moves.set(subscription, byLink);
  for (const { link, language } of broadcastersOf(shard, subscription)) {
    const believedFromMs = shard.clock.steadyMs() + (RECALL_ARRIVAL_MS.get(language) ?? 0);
    byLink.set(link, { offsets: new Map(offsets.entries()), believedFromMs });
    if (isRecallable(language)) link.recall(group, queues, offsets);
    shard.signals.signal(link);
  }
}

/** Where a broadcasting member that pulls from `offset` must go instead, if anywhere. */
export function broadcasterTarget(
  shard: Shard,
  link: Link,
  subscription: Subscription,
  { queueId, offset }: { queueId: number; offset: number },
): number | undefined {
  const move = moves.get(subscription)?.get(link);
  if (!move?.offsets.has(queueId)) return undefined;
  if (shard.clock.steadyMs() < move.believedFromMs) throw movedError(subscription);
  if (move.offsets.get(queueId) === offset) move.offsets.delete(queueId);
  return move.offsets.get(queueId);
}
