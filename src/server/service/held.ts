// What a producer may do about a message that the broker holds for it.
import { type Decision, noSuchTransaction } from '../../core/messages/held.ts';
import type { HeldEndedRecord, HeldRecord } from '../../core/records.ts';
import { hasCode, OrderMqError, quote } from '../../model/errors.ts';
import type { Ticket } from '../../model/ticket.ts';
import { decodeRecallHandle } from '../../protocol/message/recall-handle.ts';
import type { RequestContext } from './context.ts';

/** A producer's commit or rollback. Where the protocol names the producer group or the topic, they must match. */
export interface TransactionEnd extends Ticket {
  readonly decision: Decision;
  readonly producerGroup?: string | undefined;
  readonly topic?: string | undefined;
}

/** A commit takes its place in the order now: behind the sends that came before it, and ahead of the rest. */
export function endTransaction(context: RequestContext, end: TransactionEnd): void | Promise<void> {
  const { shard, client } = context;
  const { position, decision, producerGroup } = end;
  return shard.line.decide(() => {
    const found = redeem(context, end, end.topic);
    const group = found?.type === 'transaction' ? found.producerGroup : undefined;
    if (!found || (group ?? producerGroup) !== (producerGroup ?? group)) throw noSuchTransaction();
    try {
      shard.state.held.decide(position, decision);
    } catch (error) {
      // Stock producers do not listen for the answer, and their database may now disagree with the topic.
      if (hasCode(error, 'CONFLICT'))
        shard.logger.warn({ client: client.address, position }, `Refused a decision. ${error.message}`);
      throw error;
    }
  });
}

/** Succeeds only if the delayed message will never be delivered. Gives its id. */
export function recall(context: RequestContext, topic: string, handle: string): string {
  const { held, topics } = context.shard.state;
  topics.get(topic);
  const { ticket, messageId } = decodeRecallHandle(handle);
  const found = redeem(context, ticket, topic);
  if (found?.type === 'timer') held.cancel(found);
  else if (found?.type !== 'heldEnded' || found.outcome !== 'recalled') {
    const problem = `No delayed message of ${quote(topic)} is waiting under this handle`;
    throw new OrderMqError('MESSAGE_NOT_FOUND', `${problem}. It may have been delivered`);
  }
  return messageId;
}

/** A wrong ticket, and one for a topic that the account may not write, both look like a message that is gone. */
function redeem(
  { shard: { state }, access }: RequestContext,
  { position, secret }: Ticket,
  topicName: string | undefined,
): HeldRecord | HeldEndedRecord | undefined {
  const found = state.held.at(position) ?? state.held.endingAt(position);
  const topic = found?.secret === secret ? state.topics.withId(found.topicId) : undefined;
  if (!topic || topic.name !== (topicName ?? topic.name)) return undefined;
  return access.isAllowed('write', 'topic', topic.name) ? found : undefined;
}
