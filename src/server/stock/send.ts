import type { Incoming } from '../../core/admission.ts';
import type { Topic } from '../../core/topic.ts';
import { RequestCode } from '../../protocol/codes.ts';
import { OrderMqError } from '../../protocol/errors.ts';
import { LIMITS } from '../../protocol/limits.ts';
import { plausibleTime, positionId, SystemFlag } from '../../protocol/message-record.ts';
import { checkGroupName, isRetryTopic, ownerOf } from '../../protocol/names.ts';
import { decodeProperties } from '../../protocol/properties.ts';
import type { Receipt } from '../../protocol/sequenced-send.ts';
import { decodeStockBatch } from '../../protocol/stock-batch.ts';
import type { Exchange, Handlers, Reply } from '../network/exchange.ts';
import { topicToSendTo } from '../requests/producing.ts';
import { entryAt } from './lookup.ts';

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

const DEFAULT_MAX_RETRIES = 16;
/** The rest describe a record's layout, which is not the sender's to say. */
const SENDER_FLAGS =
  SystemFlag.compressed | SystemFlag.multiTag | SystemFlag.transactionMask | SystemFlag.codecMask;
/** The reply names every message, and must fit in a header. */
const BATCH_MESSAGES_MAX = 100_000;

export const SEND_HANDLERS: Handlers = {
  [RequestCode.send]: (exchange) => send(exchange, LONG_NAMES),
  [RequestCode.sendCompact]: (exchange) => send(exchange, SHORT_NAMES),
  [RequestCode.sendBatch]: (exchange) => send(exchange, SHORT_NAMES),

  async [RequestCode.sendBack](exchange) {
    const { shard } = exchange;
    const group = exchange.text('group');
    checkGroupName(group);
    const record = await shard.readRecord(await entryAt(exchange, exchange.natural('offset')));
    const maxRetries = exchange.integer('maxReconsumeTimes', -1);
    shard.space.checkRoomForAck();
    shard.state.deadLetters.sendBack(
      group,
      record,
      exchange.integer('delayLevel', 0),
      maxRetries < 0 ? DEFAULT_MAX_RETRIES : maxRetries,
    );
    return {};
  },
};

function send(exchange: Exchange, names: FieldNames): Reply {
  const { shard, peer } = exchange;
  const topicName = exchange.text(names.topic);
  const receipts = isRetryTopic(topicName) ? sendForRetry(exchange, names) : sendToTopic(exchange, names);
  shard.state.topics.find(topicName)?.noteStockClient();
  const msgId = receipts.map(({ position }) => positionId(peer.storeHost, position)).join(',');
  return { fields: { msgId, queueId: receipts[0]!.queueId, queueOffset: receipts[0]!.offset } };
}

function sendToTopic(exchange: Exchange, names: FieldNames): Receipt[] {
  const { shard } = exchange;
  shard.space.checkRoomForSend();
  // The size that the producer has assumed. Any other would move its keys when it learns the real one.
  const queuesIfNew = Math.max(
    1,
    Math.min(exchange.integer(names.queuesIfNew, 4), shard.settings.defaultQueues),
  );
  const topic = topicToSendTo(exchange, exchange.text(names.topic), queuesIfNew);
  return shard.state.intake.send(topic, messagesOf(exchange, names, queueIdOf(exchange, names, topic)));
}

/** A Java orderly consumer gives up on a message by sending it to its retry topic, with its retries used up. */
function sendForRetry(exchange: Exchange, names: FieldNames): Receipt[] {
  const { state, space, log, clock } = exchange.shard;
  const topic = state.topics.ofGroup(exchange.text(names.topic));
  const messages = messagesOf(exchange, names, 0);
  space.checkRoomForAck();
  if (exchange.integer(names.retries, 0) < exchange.integer(names.maxRetries, DEFAULT_MAX_RETRIES)) {
    return state.intake.send(topic, messages);
  }
  return messages.flatMap((message) => {
    const { content } = state.intake.accept(topic, message);
    const record = {
      ...content,
      topic: topic.name,
      queueId: 0,
      position: log.nextPosition,
      storedAtMs: clock.wallMs(),
      properties: decodeProperties(content.properties.toString()),
    };
    return state.deadLetters.add(ownerOf(topic.name)!, record, Math.max(1, content.reconsumeCount));
  });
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
