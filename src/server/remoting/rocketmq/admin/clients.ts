// Who is connected, and the requests that a tool has the broker pass on to a consumer.
import type { Group, StockMember } from '../../../../core/groups/group.ts';
import type { Subscription } from '../../../../core/groups/subscription.ts';
import { OrderMqError, quote } from '../../../../model/errors.ts';
import { MIB } from '../../../../model/limits.ts';
import { ownerOf } from '../../../../model/names.ts';
import { RequestCode, ResponseCode } from '../../../../protocol/remoting/codes.ts';
import { EMPTY_BODY, type Frame, OUR_DIALECT } from '../../../../protocol/remoting/frame.ts';
import { encodeDialect } from '../../../../protocol/remoting/json-dialect.ts';
import { entryAt, readAt } from '../../../service/lookup.ts';
import type { Exchange, RemotingOperations, Reply } from '../../exchange.ts';
import { Peer } from '../../peer.ts';
import { brokerAdmin, groupReader, onField } from '../rights.ts';
import { forStockClient } from '../stock-records.ts';
import { queueOf, subscriptionData } from './shared.ts';

/** As in RocketMQ. */
const RELAY_TIMEOUT_MS = 10_000;
const RELAYED_BYTES_MAX = 2 * MIB;

const groupAdmin = onField('consumerGroup', 'admin', 'group');

export const CLIENT_TOOL_OPERATIONS: RemotingOperations = {
  [RequestCode.groupConnections]: {
    rights: groupReader,
    run: groupConnections,
  },

  // A producer group is only a name that clients give themselves, and no account has rights on it.
  [RequestCode.producerConnections]: {
    rights: brokerAdmin,
    run(exchange) {
      const name = exchange.text('producerGroup');
      const connectionSet = exchange.shard.producers
        .ofGroup(name)
        .map(({ clientId, client, language, version }) => {
          return { clientId, clientAddr: client.address, language, version };
        });
      if (connectionSet.length > 0) return { body: encodeDialect({ connectionSet }) };
      throw new OrderMqError('BROKER_ERROR', `No producer of the group ${quote(name)} is connected`);
    },
  },

  [RequestCode.allProducers]: {
    rights: brokerAdmin,
    run({ shard: { producers, clock } }) {
      const describe = (group: string): object[] =>
        producers.ofGroup(group).map(({ clientId, client, language, version }) => {
          const lastUpdateTimestamp = Math.round(clock.wallMs() - (clock.steadyMs() - client.lastHeardMs));
          return { clientId, remoteIP: client.address, language, version, lastUpdateTimestamp };
        });
      const data = new Map(producers.groups().map((group) => [group, describe(group)]));
      return { body: encodeDialect({ data }) };
    },
  },

  // A Java client answers with all its settings, and on request the stacks of all its threads.
  [RequestCode.consumerStatus]: {
    rights: groupAdmin,
    run: consumerStatus,
  },

  [RequestCode.consumeDirectly]: {
    rights: groupAdmin,
    run: consumeDirectly,
  },
};

function groupConnections(exchange: Exchange): Reply {
  const name = exchange.text('consumerGroup');
  const group = exchange.shard.state.groups.find(name);
  if (!group?.memberCount)
    return { code: ResponseCode.consumerOffline, remark: `The group ${quote(name)} has no members` };

  const stock = [...group.stockMembers.values()];
  const subscriptions = [...group.subscriptions.values()];
  const connectionSet = [
    ...stock.map(({ id, link, language, version }) => {
      return { clientId: id, clientAddr: link.address, language, version };
    }),
    ...subscriptions
      .flatMap(({ members }) => [...members.values()])
      .map(({ id, link }) => ({ clientId: id, clientAddr: link?.address ?? '', ...OUR_DIALECT })),
  ];
  // Where members differ, the filter that the group goes by comes last, and stays.
  const filters = new Map([
    ...stock.flatMap(({ filters }) => [...filters]),
    ...subscriptions
      .filter(({ terms }) => terms.holdsLog)
      .map(({ topicName, filter }) => [topicName, filter] as const),
  ]);
  const { kind = 'push', startsAt } = stock[0] ?? {};
  return {
    body: encodeDialect({
      connectionSet,
      subscriptionTable: new Map(
        [...filters].map(([topic, filter]) => [topic, subscriptionData(topic, filter)]),
      ),
      consumeType: kind === 'pull' ? 'CONSUME_ACTIVELY' : 'CONSUME_PASSIVELY',
      messageModel: kind === 'broadcast' ? 'BROADCASTING' : 'CLUSTERING',
      consumeFromWhere: startsAt,
    }),
  };
}

function consumerStatus(exchange: Exchange): Reply | Promise<Reply> {
  const { shard } = exchange;
  const { group, id, stockMember } = addresseeOf(exchange);
  const jstackEnable = String(exchange.request.fields.jstackEnable === 'true');
  if (stockMember) return relay(exchange, stockMember, { jstackEnable });

  // Our consumers take no requests. This is what the broker knows of one.
  const { topicName, ordering, members, locks, floorOf } = subscriptionOf(group, id)!;
  const { filter, startedAtMs } = members.get(id)!;
  const held = [...locks].filter(({ holder }) => holder === id);
  return {
    body: encodeDialect({
      properties: {
        PROP_CONSUME_TYPE: 'CONSUME_PASSIVELY',
        PROP_CONSUMEORDERLY: 'true',
        PROP_CONSUMER_START_TIMESTAMP: startedAtMs?.toString(),
        PROP_CLIENT_VERSION: 'ordermq',
        ordering,
      },
      subscriptionSet: [subscriptionData(topicName, filter)],
      mqTable: new Map(
        held.map(({ queueId }) => [
          queueOf(shard, topicName, queueId),
          { commitOffset: floorOf(queueId), locked: true },
        ]),
      ),
    }),
  };
}

/** The listener gets the message at once, out of its order, and no offset moves. That is what the operator asks for. */
async function consumeDirectly(exchange: Exchange): Promise<Reply> {
  const { shard } = exchange;
  const { group, id, stockMember } = addresseeOf(exchange);
  if (!stockMember) {
    const problem = `${quote(id)} is one of ordermq's own consumers, which take no message out of its order`;
    throw new OrderMqError('UNSUPPORTED', `${problem}. Reset the group, or redrive its dead letters`);
  }
  const msgId = exchange.text('msgId');
  if (!/^([\dA-F]{32}|[\dA-F]{56})$/i.test(msgId))
    throw new OrderMqError('INVALID_ARGUMENT', `${quote(msgId)} is not an offset message id`);
  const position = Number.parseInt(msgId.slice(-16), 16);
  const topic = shard.state.topics.withId((await entryAt(exchange, position)).topicId);
  // The consumer's account may have no right to any other topic.
  if (!topic || !(stockMember.filters.has(topic.name) || ownerOf(topic.name) === group.name))
    throw new OrderMqError('INVALID_ARGUMENT', `${quote(id)} does not consume the topic of that message`);
  topic.checkIsReadable();
  const record = forStockClient(await readAt(exchange, position), stockMember.version);
  return relay(exchange, stockMember, { msgId, brokerName: shard.name }, record);
}

function addresseeOf(exchange: Exchange): { group: Group; id: string; stockMember: StockMember | undefined } {
  const [name, id] = [exchange.text('consumerGroup'), exchange.text('clientId')];
  const group = exchange.shard.state.groups.find(name);
  const stockMember = [...(group?.stockMembers.values() ?? [])].find((member) => member.id === id);
  if (group && (stockMember || subscriptionOf(group, id))) return { group, id, stockMember };
  throw new OrderMqError('BROKER_ERROR', `The group ${quote(name)} has no member ${quote(id)}`);
}

function subscriptionOf({ subscriptions }: Group, memberId: string): Subscription | undefined {
  return [...subscriptions.values()].find(({ members }) => members.has(memberId));
}

/** The fields are made anew, since the asker's have its access key and signature. */
async function relay(
  exchange: Exchange,
  { id, link }: StockMember,
  fields: Frame['fields'],
  body = EMPTY_BODY,
): Promise<Reply> {
  if (!(link instanceof Peer))
    throw new OrderMqError('UNSUPPORTED', `${quote(id)} speaks a protocol that has no such request`);
  const addressed = { ...fields, consumerGroup: exchange.text('consumerGroup'), clientId: id };
  const {
    code,
    remark,
    body: answer,
  } = await link.ask(exchange.request.code, addressed, body, RELAY_TIMEOUT_MS);
  if (answer.length + Buffer.byteLength(remark ?? '') > RELAYED_BYTES_MAX)
    throw new OrderMqError('LIMIT_EXCEEDED', `The answer of ${quote(id)} is over ${RELAYED_BYTES_MAX} bytes`);
  return { code, body: answer, ...(remark && { remark }) };
}
