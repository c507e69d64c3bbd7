import type { Topic } from '../../core/topic.ts';
import { RequestCode } from '../../protocol/codes.ts';
import { Drafts } from '../../protocol/draft.ts';
import { OrderMqError, quote } from '../../protocol/errors.ts';
import { encodeReceipts, type SequencedSendFields } from '../../protocol/sequenced-send.ts';
import type { Exchange, Handlers, Reply } from '../network/exchange.ts';
import { calls } from './calls.ts';
import { checkMayCreateBySend } from './placement.ts';

export const PRODUCING_HANDLERS: Handlers = {
  [RequestCode.sendSequenced]: sendSequenced,
  ...calls({
    openProducer: ({ producerId, epoch }, { shard }) => shard.state.producers.open(producerId, epoch),
    closeProducer: ({ producerId }, { shard }) => shard.state.producers.close(producerId),
  }),
};

function sendSequenced(exchange: Exchange): Reply {
  const { shard, peer, request } = exchange;
  const fields: SequencedSendFields = {
    topic: exchange.text('topic'),
    producerId: exchange.text('producerId'),
    epoch: exchange.natural('epoch'),
    sequence: exchange.natural('sequence'),
    confirmed: exchange.natural('confirmed'),
    queueCount: exchange.natural('queueCount'),
  };
  shard.state.producers.checkIsNext(fields);
  shard.space.checkRoomForSend();
  const topic = topicToSendTo(exchange, fields.topic, shard.settings.defaultQueues);
  if (fields.queueCount !== topic.queueCount) {
    throw new OrderMqError(
      'STALE_ROUTE',
      `The topic ${quote(topic.name)} now has ${topic.queueCount} queues`,
    );
  }

  const drafts = new Drafts(request.body, topic.nameBytes, peer.bornHost);
  const receipts = encodeReceipts(shard.state.intake.sendDrafts(topic, drafts));
  shard.state.producers.recordStored(fields, receipts);
  return { body: receipts };
}

export function topicToSendTo(exchange: Exchange, name: string, queuesIfNew: number): Topic {
  const { shard, access } = exchange;
  const { topics } = shard.state;
  const topic = topics.find(name);
  if (topic || !shard.settings.autoCreateTopics) return topic ?? topics.get(name);
  checkMayCreateBySend(exchange, name);
  if (access.isAllowed('admin', 'topic', name)) return topics.create(name, {}, queuesIfNew);
  throw access.denial(`lacks the right "admin" to create the topic ${quote(name)}, which does not exist`);
}
