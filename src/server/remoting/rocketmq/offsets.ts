import type { StockMember } from '../../../core/groups/group.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import { OrderMqError, quote } from '../../../model/errors.ts';
import { GIB } from '../../../model/limits.ts';
import { isRetryTopic } from '../../../model/names.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import type { Frame } from '../../../protocol/remoting/frame.ts';
import { endOffset, offsetFrom, raiseOffsets } from '../../shard/progress.ts';
import type { Exchange, Handlers, Reply } from '../exchange.ts';
import { checkNotRefused } from './membership.ts';
import { isRecallable, Place, recallIfStale } from './place.ts';

/** Stands for RocketMQ's "still in memory": see `isYoung`. */
const YOUNG_BYTES = 4 * GIB;
/** What the first Java client of RocketMQ 5 calls itself. */
const JAVA_5_VERSION = 412;

export const OFFSET_HANDLERS: Handlers = {
  [RequestCode.readOffset]: readOffset,

  [RequestCode.commitOffset](exchange) {
    const { subscription, queueId } = subscribedQueueOf(exchange);
    const member = exchange.shard.state.groups.get(subscription.group).stockMemberOn(exchange.peer);
    if (commit(exchange, subscription, queueId, member?.kind)) return {};
    throw movedError(subscription);
  },

  [RequestCode.minOffset](exchange) {
    const { topic, queueId } = queueOf(exchange);
    return { fields: { offset: topic.minOffset(queueId) } };
  },

  [RequestCode.maxOffset](exchange) {
    const { topic, queueId } = queueOf(exchange);
    return { fields: { offset: endOffset(exchange.shard, topic, queueId) } };
  },

  async [RequestCode.offsetAtTime](exchange) {
    const { topic, queueId } = queueOf(exchange);
    const isUpper = exchange.request.fields.boundaryType?.toUpperCase() === 'UPPER';
    const storedAtMs = exchange.integer('timestamp') + Number(isUpper);
    const offset = (await offsetFrom(exchange.shard, topic, queueId, { storedAtMs })) - Number(isUpper);
    return { fields: { offset: Math.max(offset, topic.minOffset(queueId)) } };
  },

  async [RequestCode.oldestStoreTime](exchange) {
    const { topic, queueId } = queueOf(exchange);
    const [oldest] = await exchange.shard.store.catalog.scanQueue(
      topic.id,
      queueId,
      topic.minOffset(queueId),
      1,
    );
    return { fields: { timestamp: oldest?.storedAtMs ?? -1 } };
  },
};

function queueOf(exchange: Exchange): { topic: Topic; queueId: number } {
  const { topics } = exchange.shard.state;
  const name = exchange.text('topic');
  const topic = isRetryTopic(name) ? topics.ofGroup(name) : topics.get(name);
  const queueId = exchange.integer('queueId');
  topic.checkQueue(queueId);
  return { topic, queueId };
}

export function subscribedQueueOf(exchange: Exchange): {
  topic: Topic;
  queueId: number;
  subscription: Subscription;
} {
  const { topic, queueId } = queueOf(exchange);
  const { groups, formerGroups } = exchange.shard.state;
  const subscription = groups.ensureSubscription(exchange.text('consumerGroup'), topic.name);
  if (!exchange.has(ExtraField.ourClient)) formerGroups.settle(subscription);
  return { topic, queueId, subscription };
}

/**
 * Java 4 takes every refusal of an offset query for "no offset", and starts over or skips to the end. An answer
 * that lacks the offset fails in the client instead, which then asks again.
 */
export function asOffsetRefusal({ code, language, version }: Frame, refusal: Reply): Reply {
  const isMisread = code === RequestCode.readOffset && language === 'JAVA' && version < JAVA_5_VERSION;
  return isMisread ? { ...refusal, code: ResponseCode.success } : refusal;
}

async function readOffset(exchange: Exchange): Promise<Reply> {
  const { shard } = exchange;
  const { topic, queueId, subscription } = subscribedQueueOf(exchange);
  subscription.hasReadOffsets = true;
  await raiseOffsets(shard, subscription);
  if (!exchange.has(ExtraField.ourClient)) {
    const startsAtZero =
      subscription.committed(queueId) === undefined && (await isYoung(exchange, topic, queueId));
    if (subscription.isDeleted) return readOffset(exchange);
    // In a topic that was made again, the group goes on at the beginning, wherever it would start by itself.
    if (subscription.moves.stageOf(queueId) === 'pending')
      subscription.setOffsets([[queueId, subscription.floorOf(queueId)]]);
    if (!isLockedByAnother(exchange, subscription, queueId)) subscription.moves.setStage(queueId, undefined);
    new Place(shard, exchange.peer, subscription, queueId).noteArrived();
    if (startsAtZero) return { fields: { offset: subscription.committed(queueId) ?? 0 } };
  }
  const offset = subscription.committed(queueId);
  const fields = { offset, [ExtraField.generation]: subscription.generation };
  return offset === undefined
    ? { code: ResponseCode.notFound, remark: 'No offset is committed', fields }
    : { fields };
}

/**
 * RocketMQ starts a new group at the beginning of a young queue even if it asked for the last offset, and
 * applications that start their producer first depend on that. A start at a given time is honoured.
 */
async function isYoung({ shard, peer, request }: Exchange, topic: Topic, queueId: number): Promise<boolean> {
  const member = shard.state.groups.find(request.fields.consumerGroup!)?.stockMemberOn(peer);
  const isOptedOut =
    request.fields.setZeroIfNotFound === 'false' || member?.startsAt === 'CONSUME_FROM_TIMESTAMP';
  if (isOptedOut || topic.minOffset(queueId) > 0) return false;
  const [first] = await shard.store.catalog.scanQueue(topic.id, queueId, 0, 1);
  return !first || shard.store.catalog.end - first.position < YOUNG_BYTES;
}

/** Takes the request's `commitOffset`, if it is news. False if it is from before the broker moved the offset. */
export function commit(
  exchange: Exchange,
  subscription: Subscription,
  queueId: number,
  kind: StockMember['kind'] | undefined,
): boolean {
  const { shard, peer, request } = exchange;
  checkNotRefused(exchange, subscription.group);
  const offset = exchange.natural('commitOffset');
  if (exchange.has(ExtraField.ourClient)) {
    if (exchange.natural(ExtraField.generation, subscription.generation) !== subscription.generation) {
      const problem = `The group ${quote(subscription.group)} was reset after these messages were pulled`;
      throw new OrderMqError('GROUP_RESET', `${problem}. Go on from its committed offset`);
    }
    subscription.commitOffset(queueId, offset);
    return true;
  }
  const place = new Place(shard, peer, subscription, queueId);
  // Until its heartbeat, only a lock tells a push consumer from a tool that sets an offset.
  if (kind ? kind === 'push' : subscription.locks.on(queueId)) place.noteClaim(offset);
  if (!place.couldCommit(offset)) {
    if (isRecallable(request.language, kind)) recallIfStale(shard, peer, subscription, queueId);
    return false;
  }
  // Only a consumer that chooses its own offsets can mean to go back.
  const isBehind = offset < subscription.floorOf(queueId);
  if (isBehind && (kind === 'push' || isLockedByAnother(exchange, subscription, queueId))) return true;
  subscription.commitOffset(queueId, offset);
  subscription.moves.setStage(queueId, undefined);
  return true;
}

export function movedError({ group, topicName }: Subscription): OrderMqError {
  const problem = `The broker has moved the offsets of the group ${quote(group)} in ${quote(topicName)}`;
  return new OrderMqError('GROUP_RESET', `${problem}. Ask for the committed offset, and go on from there`);
}

function isLockedByAnother({ shard, peer }: Exchange, subscription: Subscription, queueId: number): boolean {
  const holder = subscription.locks.on(queueId)?.holder;
  if (holder === undefined) return false;
  const group = shard.state.groups.get(subscription.group);
  const asker = group.stockMemberOn(peer);
  // After a reconnect the holder may not have sent its heartbeat yet.
  return asker
    ? group.holderName(asker.id, peer) !== holder
    : group.stockMembers.has(holder) || subscription.members.has(holder);
}
