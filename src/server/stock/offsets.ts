import type { Subscription } from '../../core/subscription.ts';
import type { Topic } from '../../core/topic.ts';
import { ExtraField } from '../../protocol/calls.ts';
import { RequestCode, ResponseCode } from '../../protocol/codes.ts';
import { OrderMqError, quote } from '../../protocol/errors.ts';
import { GIB } from '../../protocol/limits.ts';
import { isRetryTopic } from '../../protocol/names.ts';
import type { Exchange, Handlers, Reply } from '../network/exchange.ts';
import { endOffset, offsetFrom, raiseOffsets } from '../shard/progress.ts';
import { checkNotRefused } from './membership.ts';

/** Stands for RocketMQ's "still in memory": see `isYoung`. */
const YOUNG_BYTES = 4 * GIB;

export const OFFSET_HANDLERS: Handlers = {
  [RequestCode.readOffset]: readOffset,

  [RequestCode.commitOffset](exchange) {
    const { subscription, queueId } = subscribedQueueOf(exchange);
    commit(exchange, subscription, queueId);
    return {};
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
  const subscription = exchange.shard.state.groups.ensureSubscription(
    exchange.text('consumerGroup'),
    topic.name,
  );
  return { topic, queueId, subscription };
}

/** Java 4.9 takes any error here for "no offset" and may skip to the end, so a refused member is answered too. */
async function readOffset(exchange: Exchange): Promise<Reply> {
  const { shard } = exchange;
  const { topic, queueId, subscription } = subscribedQueueOf(exchange);
  subscription.hasReadOffsets = true;
  await raiseOffsets(shard, subscription);
  if (!exchange.has(ExtraField.ourClient)) {
    const startsAtZero =
      subscription.committed(queueId) === undefined && (await isYoung(exchange, topic, queueId));
    if (subscription.isDeleted) return readOffset(exchange);
    if (!isLockedByAnother(exchange, subscription, queueId)) subscription.noteResetPickedUp(queueId);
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

/** Takes the request's `commitOffset`, unless it is from before a reset or from a former holder. */
export function commit(exchange: Exchange, subscription: Subscription, queueId: number): void {
  checkNotRefused(exchange, subscription.group);
  const offset = exchange.natural('commitOffset');
  if (exchange.has(ExtraField.ourClient)) {
    if (exchange.natural(ExtraField.generation, subscription.generation) !== subscription.generation) {
      const problem = `The group ${quote(subscription.group)} was reset after these messages were pulled`;
      throw new OrderMqError('GROUP_RESET', `${problem}. Go on from its committed offset`);
    }
  } else {
    const isStale =
      offset < subscription.floorOf(queueId) && isLockedByAnother(exchange, subscription, queueId);
    if (isStale || subscription.resetPending.has(queueId)) return;
  }
  subscription.commitOffset(queueId, offset);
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
