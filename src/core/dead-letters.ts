import { OrderMqError, quote } from '../protocol/errors.ts';
import { LIMITS } from '../protocol/limits.ts';
import type { MessageRecord } from '../protocol/message-record.ts';
import { deadLetterTopicOf, isRetryTopic, retryTopicOf } from '../protocol/names.ts';
import { encodeProperties, NAME_END, type Properties, Property, VALUE_END } from '../protocol/properties.ts';
import type { Receipt } from '../protocol/sequenced-send.ts';
import type { Context } from './context.ts';
import { DELAY_PROPERTIES, levelDelayMs } from './delay.ts';
import type { Groups } from './groups.ts';
import { copyOf, type Intake, type Original, queueIn } from './intake.ts';
import type { Subscription } from './subscription.ts';
import type { Topics } from './topics.ts';

const WITHOUT_DELAY = Object.fromEntries(DELAY_PROPERTIES.map((name) => [name, undefined]));

/**
 * Messages that a group gave up on, or that a stock consumer wants again later. A group is subscribed to its
 * own dead-letter topic: that offset marks what was redriven or purged, and makes retention keep the rest.
 */
export class DeadLetters {
  readonly #context: Context;
  readonly #topics: Topics;
  readonly #groups: Groups;
  readonly #intake: Intake;

  constructor(context: Context, topics: Topics, groups: Groups, intake: Intake) {
    this.#context = context;
    this.#topics = topics;
    this.#groups = groups;
    this.#intake = intake;
  }

  subscriptionOf(group: string): Subscription | undefined {
    return this.#groups.findSubscription(group, deadLetterTopicOf(group));
  }

  countOf(group: string): number {
    const subscription = this.subscriptionOf(group);
    return subscription?.topic ? subscription.topic.nextOffset(0) - subscription.floorOf(0) : 0;
  }

  add(group: string, record: Original, attempts: number, error = ''): Receipt[] {
    const topic = this.#topics.ofGroup(deadLetterTopicOf(group));
    const subscription = this.#groups.ensureSubscription(group, topic.name);
    // What the topic has already is from a deleted group of this name, and may have been redriven.
    if (!subscription.terms.holdsLog) subscription.setOffsets([[0, topic.nextOffset(0)]]);
    const origin = { ...originOf(record), [Property.deadLetterAttempts]: String(attempts) };
    const reason = error.replaceAll(NAME_END, ' ').replaceAll(VALUE_END, ' ') || undefined;
    // Java takes a longer length for a negative one, and drops the whole pull.
    const notes = [{ ...origin, [Property.deadLetterError]: reason }, origin].find((candidate) =>
      fits(record, candidate),
    );
    return this.#intake.store(topic, [copyOf(record, notes ?? origin)]);
  }

  /** A stock concurrent consumer's retry: the message comes again through the group's retry topic. */
  sendBack(group: string, record: MessageRecord, delayLevel: number, maxRetries: number): void {
    const attempts = record.reconsumeCount + 1;
    const next = { ...record, reconsumeCount: attempts };
    if (delayLevel < 0 || attempts > maxRetries) return void this.add(group, next, attempts);
    const dueAtMs = this.#context.clock.wallMs() + levelDelayMs(delayLevel || 2 + attempts);
    const topic = this.#topics.ofGroup(retryTopicOf(group));
    this.#intake.store(topic, [{ ...copyOf(next, originOf(record)), dueAtMs }]);
  }

  /**
   * Appends a dead letter to the topic that it came from, for this group alone. Dead letters outlive gates, so
   * any topic that is only on this shard may have been resized since.
   */
  redrive(subscription: Subscription, record: MessageRecord, isOnlyHere: (topic: string) => boolean): void {
    const origin = record.properties[Property.originTopic];
    const topic = origin === undefined ? undefined : this.#topics.find(origin);
    if (!topic) {
      const problem = `The dead letter at offset ${record.offset} came from ${quote(origin ?? '')}, which is no topic`;
      throw new OrderMqError('TOPIC_NOT_FOUND', `${problem}. Create it, or purge the dead letters`);
    }
    const formerQueueId = Number(record.properties[Property.deadLetterQueueId]) >>> 0;
    const queueId = queueIn(topic, record, formerQueueId, isOnlyHere(topic.name));
    const changes = {
      [Property.onlyGroup]: subscription.group,
      [Property.originTopic]: undefined,
      [Property.deadLetterQueueId]: undefined,
      [Property.deadLetterAttempts]: undefined,
      [Property.deadLetterError]: undefined,
    };
    this.#intake.store(topic, [copyOf({ ...record, reconsumeCount: 0 }, changes, queueId)]);
    subscription.setOffsets([[0, record.offset + 1]]);
  }
}

/** A message that came through the retry topic already says where it is from. */
function originOf({ topic, queueId, properties }: Original): Partial<Properties> {
  const isRetried = isRetryTopic(topic);
  return {
    ...WITHOUT_DELAY,
    [Property.onlyGroup]: undefined,
    [Property.originTopic]: isRetried ? properties[Property.originTopic] : topic,
    [Property.deadLetterQueueId]: isRetried ? properties[Property.deadLetterQueueId] : String(queueId),
    [Property.originId]: properties[Property.originId] ?? properties[Property.id],
  };
}

function fits({ properties }: Original, changes: Partial<Properties>): boolean {
  return Buffer.byteLength(encodeProperties({ ...properties, ...changes })) <= LIMITS.propertiesBytes;
}
