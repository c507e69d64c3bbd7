// A group's committed offsets, as those that pull read and write them.
import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import { OrderMqError, quote } from '../../../model/errors.ts';
import { GIB } from '../../../model/limits.ts';
import { raiseOffsets } from '../../shard/queue-offsets.ts';
import type { RequestContext } from '../context.ts';
import { isRecallable, ClientOffset, recallIfStale, restsAfterRecall } from './client-offset.ts';
import { checkNotRefused, type QueueReader, subscribe } from './queue-reader.ts';

/** Stands for RocketMQ's "still in memory": see `isYoung`. */
const YOUNG_BYTES = 4 * GIB;

/** No offset if the group has none, and the reader must choose where to start. */
export async function readOffset(
  context: RequestContext,
  reader: QueueReader,
  options: { mayStartAtZero: boolean },
): Promise<{ offset: number | undefined; generation?: number }> {
  const { shard, client } = context;
  const { queueId } = reader;
  const { topic, subscription } = subscribe(shard, reader);
  subscription.hasReadOffsets = true;
  await raiseOffsets(shard.store.catalog, subscription);
  if (reader.isStock) {
    const startsAtZero =
      subscription.committed(queueId) === undefined &&
      options.mayStartAtZero &&
      (await isYoung(context, reader, topic));
    if (subscription.isDeleted) return readOffset(context, reader, options);
    // In a topic that was made again, the group goes on at the beginning, wherever it would start by itself.
    if (subscription.moves.stageOf(queueId) === 'pending')
      subscription.setOffsets([[queueId, subscription.floorOf(queueId)]]);
    const clientOffset = new ClientOffset(shard, client, subscription, queueId);
    if (clientOffset.isStale && !restsAfterRecall(reader.language)) clientOffset.noteOnItsWay();
    else {
      if (!isLockedByAnother(context, subscription, queueId)) subscription.moves.setStage(queueId, undefined);
      clientOffset.noteArrived();
    }
    if (startsAtZero) return { offset: subscription.committed(queueId) ?? 0 };
  }
  return { offset: subscription.committed(queueId), generation: subscription.generation };
}

export function commitOffset(context: RequestContext, reader: QueueReader, offset: number): void {
  const { subscription } = subscribe(context.shard, reader);
  const member = context.shard.state.groups.get(reader.group).stockMemberOn(context.client);
  if (!takeCommit(context, reader, { subscription, kind: member?.kind, offset }))
    throw movedError(subscription);
}

/** Takes an offset, if it is news. False if it is from before the broker moved the group's. */
export function takeCommit(
  context: RequestContext,
  { queueId, isStock, language, generation }: QueueReader,
  {
    subscription,
    kind,
    offset,
  }: { subscription: Subscription; kind: StockMember['kind'] | undefined; offset: number },
): boolean {
  const { shard, client } = context;
  checkNotRefused(context, subscription.group);
  if (offset < 0) throw new OrderMqError('INVALID_ARGUMENT', 'The offset to commit must not be negative');
  if (!isStock) {
    if ((generation ?? subscription.generation) !== subscription.generation) {
      const problem = `The group ${quote(subscription.group)} was reset after these messages were pulled`;
      throw new OrderMqError('GROUP_RESET', `${problem}. Go on from its committed offset`);
    }
    subscription.commitOffset(queueId, offset);
    return true;
  }
  const clientOffset = new ClientOffset(shard, client, subscription, queueId);
  // Until its heartbeat, only a lock tells a push consumer from a tool that sets an offset.
  if (kind ? kind === 'push' : subscription.locks.on(queueId)) clientOffset.noteClaim(offset);
  if (!clientOffset.couldCommit(offset)) {
    if (isRecallable(language, kind)) recallIfStale(shard, client, subscription, queueId);
    return false;
  }
  // Only a consumer that chooses its own offsets can mean to go back.
  const isBehind = offset < subscription.floorOf(queueId);
  if (isBehind && (kind === 'push' || isLockedByAnother(context, subscription, queueId))) return true;
  subscription.commitOffset(queueId, offset);
  subscription.moves.setStage(queueId, undefined);
  return true;
}

export function movedError({ group, topicName }: Subscription): OrderMqError {
  const problem = `The broker has moved the offsets of the group ${quote(group)} in ${quote(topicName)}`;
  return new OrderMqError('GROUP_RESET', `${problem}. Ask for the committed offset, and go on from there`);
}

/**
 * RocketMQ starts a new group at the beginning of a young queue even if it asked for the last offset, and
 * applications that start their producer first depend on that. A start at a given time is honoured.
 */
async function isYoung(
  { shard, client }: RequestContext,
  { group, queueId }: QueueReader,
  topic: Topic,
): Promise<boolean> {
  const member = shard.state.groups.find(group)?.stockMemberOn(client);
  if (member?.startsAt === 'CONSUME_FROM_TIMESTAMP' || topic.minOffset(queueId) > 0) return false;
  const [first] = await shard.store.catalog.scanQueue(topic.id, queueId, 0, 1);
  return !first || shard.store.catalog.end - first.position < YOUNG_BYTES;
}

function isLockedByAnother(
  { shard, client }: RequestContext,
  subscription: Subscription,
  queueId: number,
): boolean {
  const holder = subscription.locks.on(queueId)?.holder;
  if (holder === undefined) return false;
  const group = shard.state.groups.get(subscription.group);
  const asker = group.stockMemberOn(client);
  // After a reconnect the holder may not have sent its heartbeat yet.
  return asker
    ? group.holderName(asker.id, client) !== holder
    : group.stockMembers.has(holder) || subscription.members.has(holder);
}
