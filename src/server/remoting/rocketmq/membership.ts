import * as z from 'zod';
import type { StockMember } from '../../../core/groups/group.ts';
import { OrderMqError, quote } from '../../../model/errors.ts';
import { LIMITS } from '../../../model/limits.ts';
import type { MessageFilter } from '../../../model/message-filter.ts';
import { checkTopicName } from '../../../model/names.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { decodeDialect, encodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import { unregisterProducer } from '../../service/producers.ts';
import { anyAccount, checkMayConsume } from '../../service/rights.ts';
import { checked } from '../../service/schemas.ts';
import {
  hearHeartbeat,
  lock,
  type LockRequest,
  queueSharersOf,
  unlock,
  unregister,
} from '../../service/stock-members.ts';
import type { Exchange, RemotingOperations } from '../exchange.ts';
import { hearProducers } from './held.ts';
import { filterOrRefusal, SUBSCRIPTION } from './filters.ts';
import { groupReader } from './rights.ts';
import { popUnsupported } from './unsupported.ts';

/** Of one client's groups, and of each group's topics. Every member is compared with every other. */
const HEARTBEAT_ENTRIES_MAX = 2048;

const clientId = z.string().min(1).max(LIMITS.memberIdBytes);
const shortText = z.string().max(64);

/** Java writes an enum's name, and C++ its ordinal. */
function javaEnum(...names: string[]): z.ZodType<string> {
  const byOrdinal = z.int().transform((ordinal) => names[ordinal]);
  return z.union([shortText, byOrdinal.pipe(z.string())], `expected one of ${names.join(', ')}`);
}

const CONSUMER = z.object({
  groupName: z.string(),
  consumeType: javaEnum('CONSUME_ACTIVELY', 'CONSUME_PASSIVELY', 'CONSUME_POP').nullish(),
  messageModel: javaEnum('BROADCASTING', 'CLUSTERING').nullish(),
  consumeFromWhere: javaEnum(
    'CONSUME_FROM_LAST_OFFSET',
    'CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST',
    'CONSUME_FROM_MIN_OFFSET',
    'CONSUME_FROM_MAX_OFFSET',
    'CONSUME_FROM_FIRST_OFFSET',
    'CONSUME_FROM_TIMESTAMP',
  )
    .nullish()
    .catch(undefined),
  subscriptionDataSet: z.array(SUBSCRIPTION).max(HEARTBEAT_ENTRIES_MAX).nullish(),
});
const HEARTBEAT = z.object({
  clientID: clientId,
  producerDataSet: z
    .array(z.object({ groupName: z.string() }))
    .max(HEARTBEAT_ENTRIES_MAX)
    .nullish(),
  consumerDataSet: z.array(CONSUMER).max(HEARTBEAT_ENTRIES_MAX).nullish(),
});
const LOCK_REQUEST = z.object({
  consumerGroup: z.string(),
  clientId,
  // C++ leaves out an empty list.
  mqSet: z.array(z.object({ topic: z.string(), brokerName: z.string(), queueId: z.int() })).default([]),
});

function heartbeatOf(exchange: Exchange): z.infer<typeof HEARTBEAT> {
  return exchange.body(decodeHeartbeat);
}

export function lockRequestOf(exchange: Exchange): LockRequest {
  const { consumerGroup: group, clientId, mqSet: queues } = exchange.body(decodeLockRequest);
  return { group, clientId, queues, language: exchange.request.language };
}

const decodeHeartbeat = (body: Buffer): z.infer<typeof HEARTBEAT> => checked(HEARTBEAT, decodeDialect(body));
const decodeLockRequest = (body: Buffer): z.infer<typeof LOCK_REQUEST> =>
  checked(LOCK_REQUEST, decodeDialect(body));

export const MEMBERSHIP_OPERATIONS: RemotingOperations = {
  [RequestCode.heartbeat]: {
    rights: heartbeatRights,
    run(exchange) {
      const { clientID, consumerDataSet, producerDataSet } = heartbeatOf(exchange);
      const members = new Map(
        (consumerDataSet ?? []).map((data) => [data.groupName, toMember(exchange, clientID, data)]),
      );
      try {
        hearHeartbeat(exchange, clientID, members);
      } finally {
        // A consumer that is refused must not cost the client's producers their checks.
        hearProducers(
          exchange,
          clientID,
          (producerDataSet ?? []).map(({ groupName }) => groupName).filter(Boolean),
        );
      }
      return {};
    },
  },

  [RequestCode.unregister]: {
    // It reaches only the members on the asker's own connection.
    rights: anyAccount,
    run(exchange) {
      const { consumerGroup, producerGroup } = exchange.request.fields;
      if (producerGroup) unregisterProducer(exchange, producerGroup);
      if (consumerGroup) unregister(exchange, consumerGroup, exchange.text('clientID'));
      return {};
    },
  },

  [RequestCode.members]: {
    rights: groupReader,
    run(exchange) {
      const name = exchange.text('consumerGroup');
      const consumerIdList = queueSharersOf(exchange, name);
      if (consumerIdList.length === 0)
        throw new OrderMqError('BROKER_ERROR', `The group ${quote(name)} has no members`);
      return { body: encodeDialect({ consumerIdList }) };
    },
  },

  [RequestCode.lock]: {
    rights: locker,
    run: (exchange) => ({ body: encodeDialect({ lockOKMQSet: lock(exchange, lockRequestOf(exchange)) }) }),
  },

  [RequestCode.unlock]: {
    rights: locker,
    run(exchange) {
      unlock(exchange, lockRequestOf(exchange));
      return {};
    },
  },
};

function toMember(
  { request, peer, shard }: Exchange,
  id: string,
  data: z.infer<typeof CONSUMER>,
): StockMember {
  const subscriptions = data.subscriptionDataSet ?? [];
  let unsupported = data.consumeType === 'CONSUME_POP' ? popUnsupported() : undefined;
  const filters = new Map<string, MessageFilter>();
  for (const subscription of subscriptions) {
    checkTopicName(subscription.topic);
    const filter = filterOrRefusal(subscription);
    if (filter instanceof OrderMqError) unsupported ??= filter;
    else filters.set(subscription.topic, filter);
  }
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
    filters: unsupported ? new Map() : filters,
    declared: new Map(declared.map(({ topic, subVersion }) => [topic, subVersion])),
    unsupported,
    heardAtMs: shard.clock.steadyMs(),
  };
}

function heartbeatRights(exchange: Exchange): void {
  for (const { groupName, subscriptionDataSet } of heartbeatOf(exchange).consumerDataSet ?? [])
    checkMayConsume(exchange.access, groupName, subscriptionDataSet ?? []);
}

function locker(exchange: Exchange): void {
  const { group, queues } = lockRequestOf(exchange);
  checkMayConsume(exchange.access, group, queues);
}
