// Where queues end and groups stand, as far as that takes the index to tell.
import type { Subscription } from '../../core/groups/subscription.ts';
import type { Topic } from '../../core/topics/topic.ts';
import type { StartPoint } from '../../model/consuming.ts';
import type { Shard } from './shard.ts';

/** The offset after the queue's last durable message. */
export function endOffset({ store }: Shard, topic: Topic, queueId: number): number {
  return Math.max(store.catalog.endOffset(topic.id, queueId), topic.minOffset(queueId));
}

/** The offset of the queue's first message at or after a position or time, or else its end. */
export async function offsetFrom(
  shard: Shard,
  topic: Topic,
  queueId: number,
  from: { position: number } | { storedAtMs: number },
): Promise<number> {
  // Taken first: a message that arrives during the search must not be passed over.
  const end = endOffset(shard, topic, queueId);
  return (await shard.store.catalog.firstInQueue(topic.id, queueId, from))?.offset ?? end;
}

export async function startOffsets(shard: Shard, topic: Topic, point: StartPoint): Promise<number[]> {
  if (point === 'first') return topic.queueIds.map((queueId) => topic.minOffset(queueId));
  if (point === 'last') return topic.queueIds.map((queueId) => endOffset(shard, topic, queueId));
  return offsetsFrom(shard, topic, { storedAtMs: point });
}

export async function offsetsFrom(
  shard: Shard,
  topic: Topic,
  from: Parameters<typeof offsetFrom>[3],
): Promise<number[]> {
  const offsets: number[] = [];
  for (const queueId of topic.queueIds) offsets.push(await offsetFrom(shard, topic, queueId, from));
  return offsets;
}

/** Consuming by key moves no offsets. This brings them up to the first message that any lane still needs. */
export async function raiseOffsets(shard: Shard, subscription: Subscription): Promise<void> {
  const { topic, generation, lanes } = subscription;
  if (!topic || lanes.table.cursor === 0) return;
  const offsets = await offsetsFrom(shard, topic, { position: lanes.floorPosition });
  if (subscription.isDeleted || subscription.generation !== generation) return;
  subscription.setOffsets(
    [...offsets.entries()].filter(([queueId, offset]) => offset > subscription.floorOf(queueId)),
  );
}

/** The unfinished messages of each queue. */
export async function lagsOf(shard: Shard, subscription: Subscription): Promise<number[]> {
  const { topic, lanes, ordering, floorOf } = subscription;
  if (!topic) return [];
  const isByKey = ordering === 'key';
  const behindCursor: number[] = [];
  for (const { queueId, count } of isByKey ? lanes.table : [])
    behindCursor[queueId] = (behindCursor[queueId] ?? 0) + count;
  const cursorOffsets = isByKey ? await offsetsFrom(shard, topic, { position: lanes.table.cursor }) : [];
  return topic.queueIds.map((queueId) => {
    const ahead = endOffset(shard, topic, queueId) - Math.max(floorOf(queueId), cursorOffsets[queueId] ?? 0);
    return Math.max(0, ahead) + (behindCursor[queueId] ?? 0);
  });
}

export async function lagOf(shard: Shard, subscription: Subscription): Promise<number> {
  return (await lagsOf(shard, subscription)).reduce((sum, lag) => sum + lag, 0);
}
