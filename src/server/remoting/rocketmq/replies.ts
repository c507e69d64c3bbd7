// Request and reply. A request is an ordinary message. Its reply is handed to the requester's connection, and is
// never stored: the requester waits in memory, so a reply that cannot reach it now is of no use later.
import { OrderMqError, quote } from '../../../model/errors.ts';
import { LIMITS } from '../../../model/limits.ts';
import { decodeProperties } from '../../../protocol/message/properties.ts';
import { REPLY_DELIVERY_CODE, RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import type { Exchange, RemotingOperations, Reply } from '../exchange.ts';
import { Peer } from '../peer.ts';
import { REPLY_TOPIC } from './built-in-topics.ts';
import { type FieldNames, LONG_NAMES, SENDER_FLAGS, SHORT_NAMES } from './send.ts';

/** As in RocketMQ. An asynchronous requester runs its callback before it answers. */
const DELIVERY_TIMEOUT_MS = 10_000;
const REQUESTER_PROPERTY = 'REPLY_TO_CLIENT';

const mayReply = ({ access }: Exchange): void => access.check('write', 'topic', REPLY_TOPIC);

export const REPLY_OPERATIONS: RemotingOperations = {
  [RequestCode.reply]: { rights: mayReply, run: (exchange) => deliver(exchange, LONG_NAMES) },
  [RequestCode.replyCompact]: { rights: mayReply, run: (exchange) => deliver(exchange, SHORT_NAMES) },
};

async function deliver(exchange: Exchange, names: FieldNames): Promise<Reply> {
  const { request, peer, shard } = exchange;
  const properties = request.fields[names.properties] ?? '';
  if (request.body.length > LIMITS.bodyBytes || Buffer.byteLength(properties) > LIMITS.propertiesBytes) {
    const limits = `${LIMITS.bodyBytes} bytes of body and ${LIMITS.propertiesBytes} of properties`;
    throw new OrderMqError('MESSAGE_TOO_LARGE', `The limits for a reply are ${limits}`);
  }
  const clientId = decodeProperties(properties)[REQUESTER_PROPERTY];
  if (!clientId)
    throw new OrderMqError('INVALID_ARGUMENT', `The reply lacks the property ${REQUESTER_PROPERTY}`);

  const requester = requesterWithId(exchange, clientId);
  const fields = {
    // Java demands these three, and reads none of them.
    producerGroup: 'replies',
    defaultTopic: REPLY_TOPIC,
    defaultTopicQueueNums: '1',
    topic: REPLY_TOPIC,
    queueId: '0',
    sysFlag: String(exchange.integer(names.systemFlags, 0) & SENDER_FLAGS),
    flag: String(exchange.integer(names.userFlag, 0) | 0),
    properties,
    bornHost: peer.address,
    bornTimestamp: String(exchange.integer(names.bornAtMs, 0)),
    storeHost: requester.brokerAddress,
    storeTimestamp: String(shard.clock.wallMs()),
  };
  const answer = await requester.ask(REPLY_DELIVERY_CODE, fields, request.body, DELIVERY_TIMEOUT_MS);
  if (answer.code !== ResponseCode.success) {
    const reason = quote(answer.remark ?? `code ${answer.code}`);
    throw new OrderMqError('BROKER_ERROR', `The requester ${quote(clientId)} refused the reply: ${reason}`);
  }
  // What RocketMQ says of a reply that it does not store.
  return { fields: { msgId: '0', queueId: 0, queueOffset: 0 } };
}

/** A client chooses its own id, so one account must not get another's replies by choosing the same. */
function requesterWithId({ shard }: Exchange, clientId: string): Peer {
  const namesakes = shard.producers.withClientId(clientId);
  if (new Set(namesakes.map(({ access }) => access.accessKey)).size > 1)
    throw new OrderMqError('DUPLICATE_CLIENT_ID', `Several accounts use the client id ${quote(clientId)}`);
  const client = namesakes[0]?.client;
  if (client instanceof Peer) return client;
  const problem = `The requester ${quote(clientId)} is not connected to the shard ${quote(shard.name)}`;
  throw new OrderMqError('UNAVAILABLE', `${problem}: it has gone, or has yet to send a heartbeat`);
}
