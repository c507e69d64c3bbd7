// What mqadmin asks of a broker.
import type { Topic } from '../../../core/topics/topic.ts';
import type { MessageQueue } from '../../../model/descriptions.ts';
import { OrderMqError, quote } from '../../../model/errors.ts';
import { deadLetterTopicOf } from '../../../model/names.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { encodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import { moveGroup } from '../../service/admin/reset.ts';
import { describeQueues, ensureQueueCount } from '../../service/admin/topics.ts';
import { yieldToEventLoop } from '../../shard/job.ts';
import { endOffset, raiseOffsets } from '../../shard/queue-offsets.ts';
import type { Shard } from '../../shard/shard.ts';
import { rateOf } from '../../shard/topic-load.ts';
import type { Exchange, RemotingOperations, Reply } from '../exchange.ts';
import { READ_WRITE } from './name-server.ts';
import { both, brokerAdmin, groupReader, onField, topicAdmin, topicReader } from './rights.ts';

export const STOCK_ADMIN_OPERATIONS: RemotingOperations = {
  [RequestCode.updateTopic]: {
    rights: topicAdmin,
    run: updateTopic,
  },

  [RequestCode.deleteTopicInBroker]: {
    rights: topicAdmin,
    run(exchange) {
      const { state } = exchange.shard;
      if (state.topics.find(exchange.text('topic'))) state.deleteTopic(exchange.text('topic'));
      return {};
    },
  },

  [RequestCode.topicConfig]: {
    rights: topicReader,
    run(exchange) {
      const { name: topicName, queueCount, readQueueCount } = topicOf(exchange);
      const fixed = {
        perm: READ_WRITE,
        topicFilterType: 'SINGLE_TAG',
        topicSysFlag: 0,
        order: true,
        attributes: {},
      };
      return {
        body: encodeDialect({
          topicName,
          readQueueNums: readQueueCount,
          writeQueueNums: queueCount,
          ...fixed,
        }),
      };
    },
  },

  [RequestCode.topicOffsets]: {
    rights: topicReader,
    async run(exchange) {
      const { shard } = exchange;
      const topic = topicOf(exchange);
      const offsetTable = new Map<MessageQueue, object>();
      for (const { minOffset, maxOffset, ...queue } of describeQueues(shard, topic)) {
        const lastUpdateTimestamp = await storedBefore(shard, topic, queue.queueId, maxOffset);
        offsetTable.set(queue, { minOffset, maxOffset, lastUpdateTimestamp });
      }
      return { body: encodeDialect({ offsetTable }) };
    },
  },

  [RequestCode.groupsOfTopic]: {
    rights: topicReader,
    run(exchange) {
      const groupList = [...exchange.shard.state.groups.ofTopic(exchange.text('topic'))]
        .map(({ group }) => group)
        .filter((group) => exchange.access.canSee('group', group));
      return { body: encodeDialect({ groupList }) };
    },
  },

  [RequestCode.groupProgress]: {
    rights: groupReader,
    run: groupProgress,
  },
  [RequestCode.groupConnections]: {
    rights: groupReader,
    run: groupConnections,
  },
  [RequestCode.resetOffsets]: {
    rights: both(topicReader, onField('group', 'admin', 'group')),
    run: resetOffsets,
  },
  [RequestCode.statistics]: {
    rights: brokerAdmin,
    run: statistics,
  },
};

const topicOf = (exchange: Exchange): Topic => exchange.shard.state.topics.get(exchange.text('topic'));
const queueOf = (shard: Shard, topic: Topic, queueId: number): MessageQueue => ({
  brokerName: shard.name,
  queueId,
  topic: topic.name,
});

/** When the message before `offset` was stored, or 0. */
async function storedBefore(
  { store }: Shard,
  topic: Topic,
  queueId: number,
  offset: number,
): Promise<number> {
  const [entry] = offset > 0 ? await store.catalog.scanQueue(topic.id, queueId, offset - 1, 1) : [];
  return entry?.offset === offset - 1 ? entry.storedAtMs : 0;
}

/** The read count is ignored: removed queues stay readable for as long as anyone needs them. */
async function updateTopic(exchange: Exchange): Promise<Reply> {
  const name = exchange.text('topic');
  const queues = exchange.integer('writeQueueNums');
  if ((exchange.integer('perm', READ_WRITE) & READ_WRITE) !== READ_WRITE) {
    throw new OrderMqError('UNSUPPORTED', 'ordermq does not support topics that are read-only or write-only');
  }
  await ensureQueueCount(exchange, name, queues);
  return {};
}

async function groupProgress(exchange: Exchange): Promise<Reply> {
  const { shard, request } = exchange;
  const group = shard.state.groups.get(exchange.text('consumerGroup'));
  const offsetTable = new Map<MessageQueue, object>();
  for (const subscription of group.subscriptions.values()) {
    const { topic } = subscription;
    const isAsked = request.fields.topic
      ? topic?.name === request.fields.topic
      : topic?.name !== deadLetterTopicOf(group.name);
    if (!topic || !isAsked) continue;
    await raiseOffsets(shard.store.catalog, subscription);
    for (const queueId of topic.queueIds) {
      const consumerOffset = subscription.floorOf(queueId);
      offsetTable.set(queueOf(shard, topic, queueId), {
        brokerOffset: endOffset(shard.store.catalog, topic, queueId),
        consumerOffset,
        pullOffset: consumerOffset,
        lastTimestamp: await storedBefore(shard, topic, queueId, consumerOffset),
      });
    }
  }
  return { body: encodeDialect({ consumeTps: 0, offsetTable }) };
}

function groupConnections(exchange: Exchange): Reply {
  const name = exchange.text('consumerGroup');
  const group = exchange.shard.state.groups.find(name);
  if (!group?.memberCount)
    return { code: ResponseCode.consumerOffline, remark: `The group ${quote(name)} has no members` };

  const stock = [...group.stockMembers.values()];
  const subscriptions = [...group.subscriptions.values()];
  const ours = subscriptions.flatMap(({ members }) => [...members.values()]);
  const connectionSet = [
    ...stock.map(({ id, link, language, version }) => ({
      clientId: id,
      clientAddr: link.address,
      language,
      version,
    })),
    ...ours.map(({ id, link }) => ({
      clientId: id,
      clientAddr: link?.address ?? '',
      language: 'OTHER',
      version: 0,
    })),
  ];
  const subscriptionTable = Object.fromEntries(
    subscriptions.map(({ topicName: topic, filter }) => {
      return [
        topic,
        { topic, subString: filter.expression, tagsSet: [...filter.tags], expressionType: filter.type },
      ];
    }),
  );
  const { kind = 'push', startsAt = 'CONSUME_FROM_FIRST_OFFSET' } = stock[0] ?? {};
  return {
    body: encodeDialect({
      connectionSet,
      subscriptionTable,
      consumeType: kind === 'pull' ? 'CONSUME_ACTIVELY' : 'CONSUME_PASSIVELY',
      messageModel: kind === 'broadcast' ? 'BROADCASTING' : 'CLUSTERING',
      consumeFromWhere: startsAt,
    }),
  };
}

async function resetOffsets(exchange: Exchange): Promise<Reply> {
  const { shard } = exchange;
  if (exchange.integer('queueId', -1) >= 0) {
    throw new OrderMqError(
      'UNSUPPORTED',
      'ordermq does not reset a single queue, since that could reorder a resized topic',
    );
  }
  const timestamp = exchange.integer('timestamp');
  const [group, topicName] = [exchange.text('group'), exchange.text('topic')];
  const skipUnfinished = exchange.request.fields.isForce === 'true';
  const { offsets } = await moveGroup(shard, {
    group,
    topic: topicName,
    to: timestamp < 0 ? 'last' : timestamp,
    skipUnfinished,
  });
  const topic = topicOf(exchange);
  const offsetTable = new Map(offsets.map((offset, queueId) => [queueOf(shard, topic, queueId), offset]));
  return { body: encodeDialect({ offsetTable }) };
}

/** What `clusterList` prints. Its 4.x release fails without both rates, and the outgoing one is not measured. */
async function statistics({ shard }: Exchange): Promise<Reply> {
  const { folder } = shard.store;
  const { freeBytes, totalBytes } = await folder.disk.space(folder.path);
  let rate = 0;
  for (const topic of shard.state.topics) {
    for (const queueId of topic.queueIds) rate += await rateOf(shard, topic, queueId);
    await yieldToEventLoop();
  }
  const table = {
    brokerVersionDesc: 'ordermq',
    brokerActive: 'true',
    commitLogDiskRatio: String(1 - freeBytes / totalBytes),
    putTps: String(rate),
    getTransferedTps: 'NaN',
    getTransferredTps: 'NaN',
    // There are no thread pools, and no lock around the log.
    sendThreadPoolQueueSize: '0',
    sendThreadPoolQueueHeadWaitTimeMills: '0',
    pullThreadPoolQueueSize: '0',
    pullThreadPoolQueueHeadWaitTimeMills: '0',
    pageCacheLockTimeMills: '0',
  };
  return { body: encodeDialect({ table }) };
}
