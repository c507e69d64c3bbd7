import type { TopicShare } from '../../../model/descriptions.ts';
import { OrderMqError, quote } from '../../../model/errors.ts';
import { isRetryTopic, TEMPLATE_TOPIC } from '../../../model/names.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { Permission, RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { encodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import { EXTENSION_VERSION, type QueueData } from '../../../protocol/remoting/route.ts';
import type { ShardPlace } from '../../node/node.ts';
import { calls } from '../../service/calls.ts';
import type { Exchange, Handlers, Reply } from '../exchange.ts';

export const CLUSTER_NAME = 'DefaultCluster';
export const READ_WRITE = Permission.read | Permission.write;
/** The first Java client, 4.9.4, that is sure to read quoted broker ids. */
const STRICT_JSON_VERSION = 401;

export const NAME_SERVER_HANDLERS: Handlers = {
  [RequestCode.route]: route,

  ...calls({
    describeCluster: (_, { node, peer }) => ({ shards: node.directory.status(peer.brokerAddress) }),
  }),

  [RequestCode.clusterInfo](exchange) {
    const shards = exchange.node.directory.shards();
    const brokerAddrTable = new Map(shards.map((shard) => [shard.name, brokerData(exchange, shard, false)]));
    const clusterAddrTable = { [CLUSTER_NAME]: [...brokerAddrTable.keys()] };
    return { body: encodeDialect({ brokerAddrTable, clusterAddrTable }) };
  },

  [RequestCode.topicList]: async ({ node, access }) => {
    const topicList = (await node.directory.topicNames()).filter((name) => access.canSee('topic', name));
    return { body: encodeDialect({ topicList }) };
  },

  // mqadmin pins an ordered topic's route with these. Ours never loses a shard, so there is nothing to keep.
  [RequestCode.putSetting]: (exchange) => orderSetting(exchange, {}),
  [RequestCode.deleteSetting]: (exchange) => orderSetting(exchange, {}),
  [RequestCode.getSetting]: (exchange) =>
    orderSetting(exchange, { code: ResponseCode.notFound, remark: 'Not set' }),
  // It follows the request that deletes the topic in the broker, which is the same place.
  [RequestCode.deleteTopicInNameServer]: () => ({}),
};

async function route(exchange: Exchange): Promise<Reply> {
  const { node, request } = exchange;
  const name = exchange.text('topic');
  const isOurClient = exchange.has(ExtraField.ourClient);
  const shares = await node.directory
    .sharesOf(name, isOurClient ? 'ours' : 'stock')
    .catch((error: unknown) => {
      // A stock client tries another name server only when its connection ends.
      if (!isOurClient) setImmediate(() => exchange.peer.end());
      throw error;
    });
  const shards = node.directory.shards();
  const { autoCreateTopics, defaultQueues } = node.settings;
  const assumed = (shard: ShardPlace, queueCount: number): TopicShare => {
    return { shard: shard.name, queueCount, readQueueCount: queueCount, global: false, isFixed: false };
  };

  let queueDatas: QueueData[];
  // A consumer asks before the heartbeat that creates it, and would not ask again for 30 s.
  if (isRetryTopic(name)) queueDatas = shards.map((shard) => queueData(assumed(shard, 1)));
  else if (shares.length > 0) queueDatas = shares.map((share) => queueData(share));
  // On several shards, a new topic would appear only where sends had reached, and its keys would move.
  else if (name === TEMPLATE_TOPIC && autoCreateTopics)
    queueDatas = [queueData(assumed(shards[0]!, defaultQueues), READ_WRITE | Permission.template)];
  else throw new OrderMqError('TOPIC_NOT_FOUND', `There is no topic ${quote(name)}`);

  const isStrict = request.version >= STRICT_JSON_VERSION || request.fields.acceptStandardJsonOnly === 'true';
  return {
    body: encodeDialect({
      brokerDatas: shards
        .filter((shard) => queueDatas.some(({ brokerName }) => brokerName === shard.name))
        .map((shard) => brokerData(exchange, shard, isStrict)),
      filterServerTable: {},
      queueDatas,
      ordermq: isOurClient ? { global: shares.some(({ global }) => global) } : undefined,
    }),
  };
}

function queueData({ shard, queueCount, readQueueCount }: TopicShare, perm = READ_WRITE): QueueData {
  return {
    brokerName: shard,
    readQueueNums: readQueueCount,
    writeQueueNums: queueCount,
    perm,
    topicSysFlag: 0,
  };
}

function brokerData(exchange: Exchange, { name, address, isDown }: ShardPlace, isStrict: boolean): object {
  const isOurClient = exchange.has(ExtraField.ourClient);
  // A stock client drops the queues of a broker that has no address, which would move its keys.
  const addresses = isDown && isOurClient ? [] : [address ?? exchange.peer.brokerAddress];
  return {
    brokerAddrs: new Map(addresses.map((leader) => [isStrict ? '0' : 0, leader])),
    brokerName: name,
    cluster: CLUSTER_NAME,
    ordermq: isOurClient ? EXTENSION_VERSION : undefined,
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
