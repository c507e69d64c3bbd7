// A reset moves a group to a point of a topic. Everything from there on becomes unfinished. What is
// unfinished before it stays so, unless it is to be skipped.
import * as z from 'zod';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import type { LaneId, StartPoint } from '../../../model/consuming.ts';
import type { ResetCounts } from '../../../model/descriptions.ts';
import { yieldToEventLoop } from '../../shard/job.ts';
import { offsetsFrom, raiseOffsets } from '../../shard/queue-offsets.ts';
import type { Shard } from '../../shard/shard.ts';
import { recallMembers } from '../pull/client-offset.ts';
import { startPoint, subscriptionRef } from '../schemas.ts';

export const RESET = subscriptionRef
  .strict()
  .extend({ to: startPoint, skipUnfinished: z.boolean().optional() });

type ResetRequest = z.output<typeof RESET>;

interface Plan {
  readonly topic: Topic;
  readonly position: number;
  /** Of `position`, by queue. */
  readonly offsets: number[];
  readonly keepsUnfinished: boolean;
  readonly counts: ResetCounts;
  /** How many of each lane's unfinished messages the cursor will meet a second time. */
  readonly metAgain: Map<LaneId, number>;
}

export async function previewReset(shard: Shard, request: ResetRequest): Promise<ResetCounts> {
  return (await planReset(shard, request)).counts;
}

export async function resetGroup(shard: Shard, request: ResetRequest): Promise<ResetCounts> {
  const { topics, groups } = shard.state;
  const { topic, position, offsets, keepsUnfinished, counts, metAgain } = await planReset(shard, request);
  if (topics.get(request.topic) !== topic) return resetGroup(shard, request);
  const subscription = groups.ensureSubscription(request.group, request.topic);
  if (keepsUnfinished) subscription.rewind(offsets, position, metAgain);
  else subscription.reset(offsets);
  subscription.counters.count('skipped', counts.skipped);
  if (counts.skipped > 0)
    shard.logger.warn({ ...request, ...counts }, 'An operator skipped unfinished messages with a reset');
  recallMembers(shard, subscription);
  return counts;
}

async function planReset(shard: Shard, request: ResetRequest): Promise<Plan> {
  const topic = shard.state.topics.get(request.topic);
  const existing = shard.state.groups.findSubscription(request.group, request.topic);
  // A group that has no place yet is owed nothing, and simply starts at the point.
  const subscription = existing?.terms.holdsLog ? existing : undefined;
  if (subscription) await raiseOffsets(shard.store.catalog, subscription);
  const position = await positionOf(shard, topic, request.to);
  const plan: Plan = {
    topic,
    position,
    offsets: await offsetsFrom(shard.store.catalog, topic, { position }),
    keepsUnfinished: !!subscription && request.to !== 'last' && !request.skipUnfinished,
    counts: { replayed: 0, skipped: 0 },
    metAgain: new Map(),
  };
  if (subscription) await countChanges(shard, subscription, plan);
  return plan;
}

/** One position for all queues: a key may have been in several, and the clock may have gone back. */
async function positionOf({ store: { catalog } }: Shard, topic: Topic, point: StartPoint): Promise<number> {
  if (point === 'first') return 0;
  let position = catalog.end;
  if (point === 'last') return position;
  for (const queueId of topic.queueIds) {
    const first = await catalog.firstInQueue(topic.id, queueId, { storedAtMs: point });
    position = Math.min(position, first?.position ?? position);
  }
  return position;
}

/** Running members go on meanwhile, so a message that they finish just then may count as skipped. */
async function countChanges(
  { store: { catalog } }: Shard,
  subscription: Subscription,
  plan: Plan,
): Promise<void> {
  const { topic, position, offsets, keepsUnfinished, counts, metAgain } = plan;
  const { table, floorPosition } = subscription.lanes;
  const lowestOf = (queueId: number): number => subscription.lowestOffset(queueId);
  const floorOf = (queueId: number): number =>
    Math.min(subscription.floorOf(queueId), Math.max(offsets[queueId] ?? 0, lowestOf(queueId)));

  for (
    let from = keepsUnfinished ? position : Math.min(position, floorPosition);
    ;
    await yieldToEventLoop()
  ) {
    const end = catalog.end;
    const page = await catalog.scanTopic(topic.id, from, floorOf);
    for (const entry of page.entries) {
      if (entry.offset < lowestOf(entry.queueId) || !subscription.wants(entry)) continue;
      if (subscription.isFinished(entry)) {
        if (entry.position >= position) counts.replayed++;
      } else if (entry.position < position) {
        counts.skipped++;
      } else if (entry.position < table.cursor) {
        const lane = subscription.laneOf(entry);
        metAgain.set(lane, (metAgain.get(lane) ?? 0) + 1);
      }
    }
    from = page.next;
    if (from >= end) return;
  }
}
