import type { Incoming } from '../../../core/messages/admission.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import { OrderMqError } from '../../../model/errors.ts';
import { LIMITS } from '../../../model/limits.ts';
import { SystemFlag } from '../../../model/message.ts';
import { isRetryTopic, ownerOf } from '../../../model/names.ts';
import type { Receipt } from '../../../model/sequenced-send.ts';
import { plausibleTime, positionId } from '../../../protocol/message/message-record.ts';
import { decodeStockBatch } from '../../../protocol/message/stock-batch.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { createBySend } from '../../service/producing.ts';
import type { Exchange, Handlers, Reply } from '../exchange.ts';
import { DEFAULT_MAX_RETRIES, RETURN_HANDLERS, takeReturned } from './returns.ts';

const LONG_NAMES = {
  topic: 'topic',
  queuesIfNew: 'defaultTopicQueueNums',
  queueId: 'queueId',
  systemFlags: 'sysFlag',
  bornAtMs: 'bornTimestamp',
  userFlag: 'flag',
  properties: 'properties',
  retries: 'reconsumeTimes',
  maxRetries: 'maxReconsumeTimes',
  isBatch: 'batch',
};
type FieldNames = typeof LONG_NAMES;
export const SHORT_NAMES: FieldNames = {
  topic: 'b',
  queuesIfNew: 'd',
  queueId: 'e',
  systemFlags: 'f',
  bornAtMs: 'g',
  userFlag: 'h',
  properties: 'i',
  retries: 'j',
  maxRetries: 'l',
  isBatch: 'm',
};

/** The rest describe a record's layout, which is not the sender's to say. */
const SENDER_FLAGS =
  SystemFlag.compressed | SystemFlag.multiTag | SystemFlag.transactionMask | SystemFlag.codecMask;
/** The reply names every message, and must fit in a header. */
const BATCH_MESSAGES_MAX = 100_000;

export const SEND_HANDLERS: Handlers = {
  [RequestCode.send]: (exchange) => send(exchange, LONG_NAMES),
  [RequestCode.sendCompact]: (exchange) => send(exchange, SHORT_NAMES),
  [RequestCode.sendBatch]: (exchange) => send(exchange, SHORT_NAMES),
  ...RETURN_HANDLERS,
};

function send(exchange: Exchange, names: FieldNames): Reply | Promise<Reply> {
  const { shard, peer } = exchange;
  const topicName = exchange.text(names.topic);
  const toReply = (receipts: Receipt[]): Reply => {
    shard.state.topics.find(topicName)?.noteStockClient();
    const msgId = receipts.map(({ position }) => positionId(peer.storeHost, position)).join(',');
    return { fields: { msgId, queueId: receipts[0]!.queueId, queueOffset: receipts[0]!.offset } };
  };
  if (!isRetryTopic(topicName)) return toReply(sendToTopic(exchange, names));

  const [message, ...more] = messagesOf(exchange, names, 0);
  if (more.length > 0) throw new OrderMqError('INVALID_ARGUMENT', 'A retry topic takes no batch');
  const maxRetries = exchange.integer(names.maxRetries, DEFAULT_MAX_RETRIES);
  return takeReturned(exchange, ownerOf(topicName)!, message!, maxRetries).then(toReply);
}

function sendToTopic(exchange: Exchange, names: FieldNames): Receipt[] {
  const { shard } = exchange;
  shard.space.checkRoomForSend(exchange.request.body.length);
  // The size that the producer has assumed. Any other would move its keys when it learns the real one.
  const queuesIfNew = Math.max(
    1,
    Math.min(exchange.integer(names.queuesIfNew, 4), shard.settings.defaultQueues),
  );
  const name = exchange.text(names.topic);
  const topic =
    shard.state.topics.find(name) ??
    createBySend(exchange, name, queuesIfNew, () =>
      messagesOf(exchange, names, exchange.integer(names.queueId, -1)),
    );
  return shard.state.writer.send(topic, messagesOf(exchange, names, queueIdOf(exchange, names, topic)));
}

function queueIdOf(exchange: Exchange, names: FieldNames, topic: Topic): number {
  const queueId = exchange.integer(names.queueId, -1);
  if (queueId < 0) return Math.floor(Math.random() * topic.queueCount);
  if (queueId >= topic.queueCount) {
    // A producer that has not seen the route yet assumes no more queues than the template has.
    if (queueId >= exchange.shard.settings.defaultQueues) topic.checkQueue(queueId);
    exchange.shard.state.resizer.noteOldRoute(topic);
  }
  return queueId;
}

function messagesOf(exchange: Exchange, names: FieldNames, queueId: number): Incoming[] {
  const { request, peer } = exchange;
  const message: Incoming = {
    queueId,
    body: request.body,
    properties: Buffer.from(request.fields[names.properties] ?? ''),
    userFlag: exchange.integer(names.userFlag, 0) | 0,
    systemFlags: exchange.integer(names.systemFlags, 0) & SENDER_FLAGS,
    bornAtMs: plausibleTime(exchange.integer(names.bornAtMs, 0)),
    bornHost: peer.bornHost,
    reconsumeCount: Math.min(exchange.natural(names.retries, 0), 2 ** 31 - 1),
  };
  if (request.code !== RequestCode.sendBatch && request.fields[names.isBatch] !== 'true') return [message];

  if (request.body.length > LIMITS.bodyBytes) {
    throw new OrderMqError('MESSAGE_TOO_LARGE', `The limit for a batch is ${LIMITS.bodyBytes} bytes`);
  }
  const entries = decodeStockBatch(request.body);
  if (entries.length === 0 || entries.length > BATCH_MESSAGES_MAX) {
    throw new OrderMqError('INVALID_ARGUMENT', `A batch must have from 1 to ${BATCH_MESSAGES_MAX} messages`);
  }
  return entries.map((entry) => ({ ...message, ...entry }));
}
