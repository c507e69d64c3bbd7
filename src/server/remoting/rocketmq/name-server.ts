import type { TopicShare } from '../../../model/descriptions.ts';
import { OrderMqError, quote } from '../../../model/errors.ts';
import { CLUSTER_NAME } from '../../../model/names.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { Permission, RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { encodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import { EXTENSION_VERSION, type QueueData } from '../../../protocol/remoting/route.ts';
import type { ShardPlace } from '../../node/node.ts';
import { anyAccount, checkMaySeeRoute } from '../../service/rights.ts';
import { routeOf } from '../../service/routes.ts';
import type { Exchange, RemotingOperations, Reply } from '../exchange.ts';
import { builtInShares, guardedAs } from './built-in-topics.ts';
import { onField, topicAdmin } from './rights.ts';

export const READ_WRITE = Permission.read | Permission.write;
/** The first Java client, 4.9.4, that is sure to read quoted broker ids. */
const STRICT_JSON_VERSION = 401;

export const NAME_SERVER_OPERATIONS: RemotingOperations = {
  [RequestCode.route]: {
    rights: (exchange) => checkMaySeeRoute(exchange.access, guardedAs(exchange.text('topic'))),
    run: route,
  },

  [RequestCode.clusterInfo]: {
    rights: anyAccount,
    run(exchange) {
      const shards = exchange.node.directory.shards();
      const brokerAddrTable = new Map(
        shards.map((shard) => [shard.name, brokerData(exchange, shard, false)]),
      );
      const clusterAddrTable = { [CLUSTER_NAME]: [...brokerAddrTable.keys()] };
      return { body: encodeDialect({ brokerAddrTable, clusterAddrTable }) };
    },
  },

  [RequestCode.topicList]: {
    rights: anyAccount,
    run: async ({ node, access }) => {
      const topicList = (await node.directory.topicNames()).filter((name) => access.canSee('topic', name));
      return { body: encodeDialect({ topicList }) };
    },
  },

  // mqadmin pins an ordered topic's route with these. Ours never loses a shard, so there is nothing to keep.
  [RequestCode.putSetting]: {
    rights: onField('key', 'admin', 'topic'),
    run: (exchange) => orderSetting(exchange, {}),
  },
  [RequestCode.deleteSetting]: {
    rights: onField('key', 'admin', 'topic'),
    run: (exchange) => orderSetting(exchange, {}),
  },
  [RequestCode.getSetting]: {
    rights: anyAccount,
    run: (exchange) => orderSetting(exchange, { code: ResponseCode.notFound, remark: 'Not set' }),
  },
  // It follows the request that deletes the topic in the broker, which is the same place.
  [RequestCode.deleteTopicInNameServer]: {
    rights: topicAdmin,
    run: () => ({}),
  },
};

async function route(exchange: Exchange): Promise<Reply> {
  const { node, request } = exchange;
  const name = exchange.text('topic');
  const isOurClient = exchange.has(ExtraField.ourClient);
  const known = await node.directory
    .sharesOf(name, isOurClient ? 'ours' : 'stock')
    .catch((error: unknown) => {
      // A stock client tries another name server only when its connection ends.
      if (!isOurClient) setImmediate(() => exchange.peer.end());
      throw error;
    });
  const present = known.length > 0 || isOurClient ? known : builtInShares(node, name);
  const { shares, shards, isTemplate } = routeOf(exchange, name, present);
  const perm = READ_WRITE | (isTemplate ? Permission.template : 0);
  const isStrict = request.version >= STRICT_JSON_VERSION || request.fields.acceptStandardJsonOnly === 'true';
  return {
    body: encodeDialect({
      brokerDatas: shards.map((shard) => brokerData(exchange, shard, isStrict)),
      filterServerTable: {},
      queueDatas: shares.map((share) => queueData(share, perm)),
      ordermq: isOurClient ? { global: known.some(({ global }) => global) } : undefined,
    }),
  };
}

function queueData({ shard, queueCount, readQueueCount }: TopicShare, perm: number): QueueData {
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
