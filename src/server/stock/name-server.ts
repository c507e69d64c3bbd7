import { ExtraField } from '../../protocol/calls.ts';
import { Permission, RequestCode, ResponseCode } from '../../protocol/codes.ts';
import { OrderMqError, quote } from '../../protocol/errors.ts';
import { encodeDialect } from '../../protocol/json-dialect.ts';
import { isRetryTopic, TEMPLATE_TOPIC } from '../../protocol/names.ts';
import { EXTENSION_VERSION, type QueueData } from '../../protocol/route.ts';
import type { Exchange, Handlers, Reply } from '../network/exchange.ts';

export const CLUSTER_NAME = 'DefaultCluster';
export const READ_WRITE = Permission.read | Permission.write;
/** The first Java client, 4.9.4, that is sure to read quoted broker ids. */
const STRICT_JSON_VERSION = 401;

export const NAME_SERVER_HANDLERS: Handlers = {
  [RequestCode.route]: route,

  [RequestCode.clusterInfo](exchange) {
    const { name } = exchange.shard;
    const brokerAddrTable = { [name]: brokerData(exchange, false) };
    return { body: encodeDialect({ brokerAddrTable, clusterAddrTable: { [CLUSTER_NAME]: [name] } }) };
  },

  [RequestCode.topicList]: ({ shard }) => ({
    body: encodeDialect({ topicList: [...shard.state.topics].map(({ name }) => name) }),
  }),

  // mqadmin pins an ordered topic's route with these. Ours never loses a shard, so there is nothing to keep.
  [RequestCode.putSetting]: (exchange) => orderSetting(exchange, {}),
  [RequestCode.deleteSetting]: (exchange) => orderSetting(exchange, {}),
  [RequestCode.getSetting]: (exchange) =>
    orderSetting(exchange, { code: ResponseCode.notFound, remark: 'Not set' }),
  // It follows the request that deletes the topic in the broker, which is the same place.
  [RequestCode.deleteTopicInNameServer]: () => ({}),
};

function route(exchange: Exchange): Reply {
  const { shard, request } = exchange;
  const name = exchange.text('topic');
  const isOurClient = exchange.has(ExtraField.ourClient);
  const topic = shard.state.topics.find(name);
  if (!isOurClient) topic?.noteStockClient();

  const queueData = (writeQueueNums: number, readQueueNums: number, perm = READ_WRITE): QueueData => {
    return { brokerName: shard.name, readQueueNums, writeQueueNums, perm, topicSysFlag: 0 };
  };
  const { autoCreateTopics, defaultQueues } = shard.settings;
  let queues: QueueData;
  if (topic) queues = queueData(topic.queueCount, topic.readQueueCount);
  else if (name === TEMPLATE_TOPIC && autoCreateTopics)
    queues = queueData(defaultQueues, defaultQueues, READ_WRITE | Permission.template);
  // A consumer asks before the heartbeat that creates it, and would not ask again for 30 s.
  else if (isRetryTopic(name)) queues = queueData(1, 1);
  else throw new OrderMqError('TOPIC_NOT_FOUND', `There is no topic ${quote(name)}`);

  const isStrict = request.version >= STRICT_JSON_VERSION || request.fields.acceptStandardJsonOnly === 'true';
  return {
    body: encodeDialect({
      brokerDatas: [brokerData(exchange, isStrict)],
      filterServerTable: {},
      queueDatas: [queues],
      ordermq: isOurClient ? { global: topic?.record.global ?? false } : undefined,
    }),
  };
}

function brokerData(exchange: Exchange, isStrict: boolean): object {
  const { shard, peer } = exchange;
  return {
    brokerAddrs: new Map([[isStrict ? '0' : 0, peer.brokerAddress]]),
    brokerName: shard.name,
    cluster: CLUSTER_NAME,
    ordermq: exchange.has(ExtraField.ourClient) ? EXTENSION_VERSION : undefined,
  };
}

function orderSetting(exchange: Exchange, reply: Reply): Reply {
  const namespace = exchange.text('namespace');
  if (namespace === 'ORDER_TOPIC_CONFIG') return reply;
  throw new OrderMqError(
    'UNSUPPORTED',
    `ordermq does not keep name server settings, such as ${quote(namespace)}`,
  );
}
