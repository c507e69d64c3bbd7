import * as z from 'zod';
import type { StockMember } from '../../../core/groups/group.ts';
import { hasCode, OrderMqError, quote } from '../../../model/errors.ts';
import { LIMITS } from '../../../model/limits.ts';
import { checkTopicName } from '../../../model/names.ts';
import { TagFilter } from '../../../model/tag-filter.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { checkJsonBounds } from '../../../protocol/remoting/json-bounds.ts';
import { decodeDialect, encodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import { checked } from '../../service/calls.ts';
import type { Exchange, Handlers, Reply } from '../exchange.ts';
import { isRecallable, recallIfStale } from './place.ts';
import { filterUnsupported, popUnsupported } from './unsupported.ts';

/** Stock clients trust a lock for 30 s after each grant. */
const STOCK_LEASE_MS = 32_000;
/** Java unlocks before its last commit, which should arrive before the next holder reads the offset. */
const LAST_COMMIT_MS = 100;
/** Of one client's groups, and of each group's topics. Every member is compared with every other. */
const HEARTBEAT_ENTRIES_MAX = 2048;

const clientId = z.string().min(1).max(LIMITS.memberIdBytes);
const shortText = z.string().max(64);

const CONSUMER = z.object({
  groupName: z.string(),
  consumeType: shortText.nullish(),
  messageModel: shortText.nullish(),
  consumeFromWhere: shortText.nullish().catch(undefined),
  subscriptionDataSet: z
    .array(
      z.object({
        topic: z.string(),
        subString: z.string().nullish(),
        subVersion: z.number().catch(0),
        expressionType: shortText.nullish(),
      }),
    )
    .max(HEARTBEAT_ENTRIES_MAX)
    .nullish(),
});
const HEARTBEAT = z.object({
  clientID: clientId,
  consumerDataSet: z.array(CONSUMER).max(HEARTBEAT_ENTRIES_MAX).nullish(),
});
const LOCK_REQUEST = z.object({
  consumerGroup: z.string(),
  clientId,
  mqSet: z.array(z.object({ topic: z.string(), brokerName: z.string(), queueId: z.int() })),
});

export function heartbeatOf({ request }: Exchange): z.infer<typeof HEARTBEAT> {
  checkJsonBounds(request.body);
  return checked(HEARTBEAT, decodeDialect(request.body));
}

export function lockRequestOf({ request }: Exchange): z.infer<typeof LOCK_REQUEST> {
  checkJsonBounds(request.body);
  return checked(LOCK_REQUEST, decodeDialect(request.body));
}

export const MEMBERSHIP_HANDLERS: Handlers = {
  [RequestCode.heartbeat]: heartbeat,

  [RequestCode.unregister](exchange) {
    const { topics, groups, membership } = exchange.shard.state;
    const group = groups.find(exchange.request.fields.consumerGroup ?? '');
    if (!group) return {};
    const member = group.stockMemberOn(exchange.peer);
    membership.unregisterStock(group, exchange.peer, exchange.text('clientID'));
    if (!member || group.stockMembers.get(member.id) === member) return {};
    for (const topic of member.filters.keys()) {
      topics.find(topic)?.broadcasters.noteLeft(broadcasterId(group.name, member));
      group.subscriptions.get(topic)?.stockTags.forget(member.id);
    }
    return {};
  },

  [RequestCode.members](exchange) {
    const name = exchange.text('consumerGroup');
    checkNotRefused(exchange, name);
    const consumerIdList = exchange.shard.state.groups.find(name)?.queueSharers() ?? [];
    if (consumerIdList.length === 0)
      throw new OrderMqError('BROKER_ERROR', `The group ${quote(name)} has no members`);
    return { body: encodeDialect({ consumerIdList }) };
  },

  [RequestCode.lock]: lock,

  [RequestCode.unlock](exchange) {
    const { peer, shard } = exchange;
    const { consumerGroup, clientId, mqSet } = lockRequestOf(exchange);
    const group = shard.state.groups.find(consumerGroup);
    for (const { topic, queueId } of mqSet) {
      group?.subscriptions
        .get(topic)
        ?.locks.release(group.holderName(clientId, peer), queueId, LAST_COMMIT_MS);
    }
    return {};
  },
};

/** A stock client carries on after a refused heartbeat, so its other requests are refused too. */
export function checkNotRefused({ shard, peer }: Exchange, group: string): void {
  const refusal = shard.state.groups.find(group)?.refused.get(peer);
  if (refusal) throw refusal.error;
}

/** Broadcasting consumers on one host may well share a client id. */
export const broadcasterId = (group: string, { link }: StockMember): string => `${link.id} ${group}`;

function heartbeat(exchange: Exchange): Reply {
  const { peer, shard } = exchange;
  const { topics, groups, membership } = shard.state;
  const { clientID, consumerDataSet } = heartbeatOf(exchange);
  const members = new Map(
    (consumerDataSet ?? []).map((data) => [data.groupName, toMember(exchange, clientID, data)]),
  );
  // Go never says goodbye: it only stops naming the group.
  for (const group of groups) if (!members.has(group.name)) membership.unregisterStock(group, peer, clientID);

  let firstError: OrderMqError | undefined;
  for (const [group, member] of members) {
    const wasRefused = groups.find(group)?.refused.has(peer);
    const error = register(exchange, group, member);
    if (error && !wasRefused)
      shard.logger.warn({ client: peer.address }, `Refused a consumer. ${error.message}`);
    firstError ??= error;
    for (const topic of member.kind === 'broadcast' && !error ? member.filters.keys() : [])
      topics.find(topic)?.noteBroadcaster(broadcasterId(group, member));
  }
  if (firstError) throw firstError;
  return {};
}

/** A limit that one of a client's groups meets must not cost it its place in the others. */
function register({ shard }: Exchange, group: string, member: StockMember): OrderMqError | undefined {
  try {
    return shard.state.membership.registerStock(group, member);
  } catch (error) {
    if (hasCode(error, 'LIMIT_EXCEEDED')) return error;
    throw error;
  }
}

function toMember(
  { request, peer, shard }: Exchange,
  id: string,
  data: z.infer<typeof CONSUMER>,
): StockMember {
  const subscriptions = data.subscriptionDataSet ?? [];
  const unsupported =
    data.consumeType === 'CONSUME_POP'
      ? popUnsupported()
      : subscriptions
          .map(({ expressionType }) => filterUnsupported(expressionType ?? undefined))
          .find(Boolean);
  for (const { topic } of subscriptions) checkTopicName(topic);
  const isBroadcast = data.messageModel?.toUpperCase() === 'BROADCASTING';
  const kind = isBroadcast ? 'broadcast' : data.consumeType === 'CONSUME_ACTIVELY' ? 'pull' : 'push';
  const declared = subscriptions.filter(
    ({ subVersion }) => kind === 'push' || (kind === 'pull' && subVersion > 0),
  );
  return {
    id,
    link: peer,
    language: request.language,
    version: request.version,
    kind,
    startsAt: data.consumeFromWhere ?? 'CONSUME_FROM_LAST_OFFSET',
    filters: new Map(
      unsupported ? [] : subscriptions.map(({ topic, subString }) => [topic, new TagFilter(subString ?? '')]),
    ),
    declared: new Map(declared.map(({ topic, subVersion }) => [topic, subVersion])),
    unsupported,
    heardAtMs: shard.clock.steadyMs(),
  };
}

function lock(exchange: Exchange): Reply {
  const { request, peer, shard } = exchange;
  const { topics, groups, formerGroups, membership } = shard.state;
  const { consumerGroup, clientId, mqSet } = lockRequestOf(exchange);
  const group = groups.ensure(consumerGroup);
  // Older clients lock even when they broadcast, and each must get every queue.
  if (group.stockMemberOn(peer)?.kind === 'broadcast') return { body: encodeDialect({ lockOKMQSet: mqSet }) };

  // An empty answer stops a consumer at once, while after an error it would trust its old grants.
  const isRefused = group.refused.has(peer) || membership.twinError(group, clientId, peer);
  const lockOKMQSet = mqSet.filter(({ topic, brokerName, queueId }) => {
    if (isRefused || brokerName !== shard.name || !topics.find(topic)?.hasQueue(queueId)) return false;
    const subscription = groups.ensureSubscription(consumerGroup, topic);
    const { ordering, members, locks } = subscription;
    if (ordering === 'key' && members.size > 0) return false;
    formerGroups.settle(subscription);
    // A client takes its queues one by one, and renews them together. With a full cache it may do nothing else.
    if (mqSet.length > 1 && isRecallable(request.language)) recallIfStale(shard, peer, subscription, queueId);
    return locks.acquire(group.holderName(clientId, peer), queueId, STOCK_LEASE_MS) !== undefined;
  });
  return { body: encodeDialect({ lockOKMQSet }) };
}
