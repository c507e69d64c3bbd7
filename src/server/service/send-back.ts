// How a stock consumer hands back a message that it has failed: by its position, or by sending it again.
import { acceptReturned, type Incoming } from '../../core/messages/admission.ts';
import type { Original } from '../../core/messages/message-writer.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { Property, SystemFlag } from '../../model/message.ts';
import { checkGroupName, retryTopicOf } from '../../model/names.ts';
import type { Receipt } from '../../model/sequenced-send.ts';
import { decodeProperties } from '../../protocol/message/properties.ts';
import { findUnfinishedOriginal } from '../shard/find-original.ts';
import { readRecord } from '../shard/read-records.ts';
import type { RequestContext } from './context.ts';
import { entryAt } from './lookup.ts';

/** How often a consumer is sent on to other shards, before its letter is taken wherever it comes. */
const REDIRECTIONS_MAX = 16;

/** Has the message at a position retried later, or dead-lettered once its retries are used up. */
export async function sendBack(
  context: RequestContext,
  {
    group,
    position,
    delayLevel,
    maxRetries,
  }: { group: string; position: number; delayLevel: number; maxRetries: number },
): Promise<void> {
  const { shard } = context;
  checkGroupName(group);
  const record = await readRecord(shard.store, await entryAt(context, position));
  shard.space.checkRoomForAck();
  const letter = shard.state.deadLetters.sendBack(group, record, delayLevel, maxRetries);
  noteOutcome(context, group, record, letter);
  countReturned(context, group, record);
}

/** A send to a group's retry topic. With its retries used up, it is how a Java orderly consumer gives up. */
export async function takeReturned(
  context: RequestContext,
  group: string,
  message: Incoming,
  maxRetries: number,
): Promise<Receipt[]> {
  const { state, space, clock, log } = context.shard;
  checkGroupName(group);
  const { content, dueAtMs } = acceptReturned(message, clock.wallMs());
  const properties = decodeProperties(content.properties.toString());
  const named = properties[Property.originTopic];
  if (named !== undefined) properties[Property.originTopic] = state.deadLetters.fullTopicName(group, named);
  const sent = { ...content, properties, topic: retryTopicOf(group), queueId: 0 };

  const placed = await withOriginalPlace(context, group, sent);
  const retriesLeft = maxRetries - content.reconsumeCount;
  if (!placed && retriesLeft <= 0 && -retriesLeft < REDIRECTIONS_MAX) checkNotElsewhere(context, sent);
  space.checkRoomForAck();
  const record = placed ?? { ...sent, position: log.nextPosition, storedAtMs: clock.wallMs() };
  const receipts =
    retriesLeft > 0
      ? state.deadLetters.retry(group, record, dueAtMs)
      : state.deadLetters.add(group, record, Math.max(1, content.reconsumeCount));
  if (placed && !placed.isGuess)
    noteOutcome(context, group, placed, retriesLeft > 0 ? undefined : receipts[0]);
  else noteUntraced(context, group, sent);
  state.topics.find(sent.topic)?.noteStockClient();
  countReturned(context, group, sent);
  return receipts;
}

/** The consumer commits past it next, as if it had handled it. What a retry comes to is not traced back. */
function noteOutcome(
  { shard }: RequestContext,
  group: string,
  original: Placed,
  letter: Receipt | undefined,
): void {
  shard.state.groups
    .findSubscription(group, original.topic)
    ?.outcomes.note(original, letter?.position ?? 'unknown');
}

/** Any message that the group's consumers have, and have not committed, may be the one. */
function noteUntraced({ shard }: RequestContext, group: string, { topic, properties }: Sent): void {
  const { groups, deadLetters } = shard.state;
  const home = properties[Property.originTopic];
  const isHomeKnown = home !== undefined && groups.findSubscription(group, home) !== undefined;
  for (const subscription of groups.find(group)?.subscriptions.values() ?? []) {
    const { topicName, outcomes, floorOf, moves } = subscription;
    const mayBeFromHere = isHomeKnown
      ? [home, topic].includes(topicName)
      : subscription !== deadLetters.subscriptionOf(group);
    if (mayBeFromHere) outcomes.fillEach((queueId) => [floorOf(queueId), moves.reachOf(queueId)], 'unknown');
  }
}

/** Under the topic that the message was first sent to. */
function countReturned({ shard }: RequestContext, group: string, { topic, properties, body }: Sent): void {
  const subscription = shard.state.groups.findSubscription(group, properties[Property.originTopic] ?? topic);
  if (subscription) shard.throughput.returned.add(subscription, 1, body.length);
}

type Placed = Original & { readonly offset: number; readonly isGuess?: boolean };
type Sent = Omit<Original, 'position' | 'storedAtMs'>;

/** The content is the consumer's, which may have added to it. */
async function withOriginalPlace(
  { shard }: RequestContext,
  group: string,
  sent: Sent,
): Promise<Placed | undefined> {
  const home = sent.properties[Property.originTopic];
  for (const topic of home === undefined ? [] : [home, sent.topic]) {
    const subscription = shard.state.groups.findSubscription(group, topic);
    const found = subscription && (await findUnfinishedOriginal(shard.store, subscription, sent));
    if (!found) continue;
    const { record: original, isGuess } = found;
    const { queueId, offset, position, storedAtMs } = original;
    const systemFlags = sent.systemFlags | (original.systemFlags & SystemFlag.orderMask);
    const origin = original.properties[Property.origin];
    const properties = origin ? { ...sent.properties, [Property.origin]: origin } : sent.properties;
    return { ...sent, topic, queueId, offset, position, storedAtMs, systemFlags, properties, isGuess };
  }
  return undefined;
}

/** Java sends to any shard, and to another if it is refused. Only the message's own can redrive it. */
function checkNotElsewhere({ node }: RequestContext, { properties }: Sent): void {
  const home = properties[Property.originTopic];
  if (home === undefined || !properties[Property.id] || node.directory.sharesElsewhere(home).length === 0)
    return;
  throw new OrderMqError('UNAVAILABLE', `This message of ${quote(home)} belongs to another shard`);
}
