import type { Incoming } from '../../core/messages/admission.ts';
import type { Topic } from '../../core/topics/topic.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { checkTopicName } from '../../model/names.ts';
import type { SequencedSendFields } from '../../model/sequenced-send.ts';
import { Drafts } from '../../protocol/message/draft.ts';
import { encodeReceipts } from '../../protocol/message/receipts.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import type { Exchange, Handlers, Reply } from '../remoting/exchange.ts';
import { calls } from './calls.ts';
import { checkMayCreateBySend } from './placement.ts';

export const PRODUCING_HANDLERS: Handlers = {
  [RequestCode.sendSequenced]: sendSequenced,
  ...calls({
    openProducer({ producerId, epoch }, { shard: { state, space } }) {
      // A new session is written to the log, and must not use the room that acknowledgements need.
      if (!state.producers.has(producerId)) space.checkRoomForSend();
      return state.producers.open(producerId, epoch);
    },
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
  shard.space.checkRoomForSend(request.body.length);
  const topic =
    shard.state.topics.find(fields.topic) ??
    createBySend(exchange, fields.topic, shard.settings.defaultQueues, () =>
      new Drafts(request.body, Buffer.from(fields.topic), peer.bornHost).decode(),
    );
  if (fields.queueCount !== topic.queueCount) {
    throw new OrderMqError(
      'STALE_ROUTE',
      `The topic ${quote(topic.name)} now has ${topic.queueCount} queues`,
    );
  }

  const drafts = new Drafts(request.body, topic.nameBytes, peer.bornHost);
  const receipts = encodeReceipts(shard.state.writer.sendDrafts(topic, drafts));
  shard.state.producers.recordStored(fields, receipts);
  return { body: receipts };
}

/** Creates a missing topic for its first messages, unless they would be refused. */
export function createBySend(
  exchange: Exchange,
  name: string,
  queueCount: number,
  messages: () => Incoming[],
): Topic {
  const { shard, access } = exchange;
  const { topics, writer } = shard.state;
  if (!shard.settings.autoCreateTopics) return topics.get(name);
  checkMayCreateBySend(exchange, name);
  if (!access.isAllowed('admin', 'topic', name))
    throw access.denial(`lacks the right "admin" to create the topic ${quote(name)}, which does not exist`);
  checkTopicName(name);
  const first = messages();
  // A producer that has not seen the route yet assumes no more queues than the template has.
  const stray = first.find(({ queueId }) => queueId >= shard.settings.defaultQueues);
  if (stray) throw new OrderMqError('INVALID_ARGUMENT', `A new topic has no queue ${stray.queueId}`);
  writer.checkForNewTopic(first);
  return topics.create(name, {}, queueCount);
}
