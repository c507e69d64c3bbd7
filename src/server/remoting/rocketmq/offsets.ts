import type { Topic } from '../../../core/topics/topic.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import type { Frame } from '../../../protocol/remoting/frame.ts';
import { commitOffset, readOffset } from '../../service/pull/offsets.ts';
import { type QueueReader, topicWithQueue } from '../../service/pull/queue-reader.ts';
import { endOffset, offsetFrom } from '../../shard/queue-offsets.ts';
import type { Exchange, RemotingOperations, Reply } from '../exchange.ts';
import { stockConsumer, topicReader } from './rights.ts';

/** What the first Java client of RocketMQ 5 calls itself. */
const JAVA_5_VERSION = 412;

export const OFFSET_OPERATIONS: RemotingOperations = {
  [RequestCode.readOffset]: {
    rights: stockConsumer,
    async run(exchange) {
      const mayStartAtZero = exchange.request.fields.setZeroIfNotFound !== 'false';
      const { offset, generation } = await readOffset(exchange, readerOf(exchange), { mayStartAtZero });
      const fields = { offset, [ExtraField.generation]: generation };
      return offset === undefined
        ? { code: ResponseCode.notFound, remark: 'No offset is committed', fields }
        : { fields };
    },
  },

  [RequestCode.commitOffset]: {
    rights: stockConsumer,
    run(exchange) {
      commitOffset(exchange, readerOf(exchange), exchange.natural('commitOffset'));
      return {};
    },
  },

  [RequestCode.minOffset]: {
    rights: topicReader,
    run(exchange) {
      const { topic, queueId } = queueOf(exchange);
      return { fields: { offset: topic.minOffset(queueId) } };
    },
  },

  [RequestCode.maxOffset]: {
    rights: topicReader,
    run(exchange) {
      const { topic, queueId } = queueOf(exchange);
      return { fields: { offset: endOffset(exchange.shard.store.catalog, topic, queueId) } };
    },
  },

  [RequestCode.offsetAtTime]: {
    rights: topicReader,
    async run(exchange) {
      const { topic, queueId } = queueOf(exchange);
      const isUpper = exchange.request.fields.boundaryType?.toUpperCase() === 'UPPER';
      const storedAtMs = exchange.integer('timestamp') + Number(isUpper);
      const offset =
        (await offsetFrom(exchange.shard.store.catalog, topic, queueId, { storedAtMs })) - Number(isUpper);
      return { fields: { offset: Math.max(offset, topic.minOffset(queueId)) } };
    },
  },

  [RequestCode.oldestStoreTime]: {
    rights: topicReader,
    async run(exchange) {
      const { topic, queueId } = queueOf(exchange);
      const [oldest] = await exchange.shard.store.catalog.scanQueue(
        topic.id,
        queueId,
        topic.minOffset(queueId),
        1,
      );
      return { fields: { timestamp: oldest?.storedAtMs ?? -1 } };
    },
  },
};

export function readerOf(exchange: Exchange): QueueReader {
  const isStock = !exchange.has(ExtraField.ourClient);
  return {
    group: exchange.text('consumerGroup'),
    topic: exchange.text('topic'),
    queueId: exchange.integer('queueId'),
    isStock,
    language: exchange.request.language,
    generation:
      !isStock && exchange.has(ExtraField.generation) ? exchange.natural(ExtraField.generation) : undefined,
  };
}

function queueOf(exchange: Exchange): { topic: Topic; queueId: number } {
  const queueId = exchange.integer('queueId');
  return { topic: topicWithQueue(exchange.shard, exchange.text('topic'), queueId), queueId };
}

/**
 * Java 4 takes every refusal of an offset query for "no offset", and starts over or skips to the end. An answer
 * that lacks the offset fails in the client instead, which then asks again.
 */
export function asOffsetRefusal({ code, language, version }: Frame, refusal: Reply): Reply {
  const isMisread = code === RequestCode.readOffset && language === 'JAVA' && version < JAVA_5_VERSION;
  return isMisread ? { ...refusal, code: ResponseCode.success } : refusal;
}
