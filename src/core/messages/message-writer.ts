import { OrderMqError } from '../../model/errors.ts';
import { queueIndexOf } from '../../model/java-hash.ts';
import { keyOf, type MessageRecord, type Properties, Property, SystemFlag } from '../../model/message.ts';
import { DELAY_TOPIC } from '../../model/names.ts';
import { originForCopyOf } from '../../model/origin.ts';
import type { Receipt } from '../../model/sequenced-send.ts';
import type { Drafts } from '../../protocol/message/draft.ts';
import { recordBytes } from '../../protocol/message/message-record.ts';
import { encodeProperties } from '../../protocol/message/properties.ts';
import type { Context } from '../context.ts';
import type { Purpose } from '../limits.ts';
import type { TimerRecord } from '../records.ts';
import { type Topic, Traffic } from '../topics/topic.ts';
import type { Topics } from '../topics/topics.ts';
import { accept, type Accepted, checkSize, examine, type Incoming } from './admission.ts';
import type { Timers } from './timers.ts';

/** What a copy of a message is made from. */
export type Original = Omit<MessageRecord, 'offset' | 'storeHost'>;

/** No topic has this id, so no consumer sees the messages that wait under it. */
export const DELAY_TOPIC_ID = 0;
const DELAY_TOPIC_NAME = Buffer.from(DELAY_TOPIC);

/** What the record's length field can hold. */
const STORED_PROPERTIES_BYTES_MAX = 65_535;

/** The way of every message into the log. */
export class MessageWriter {
  readonly #context: Context;
  readonly #topics: Topics;
  readonly #timers: Timers;

  constructor(context: Context, topics: Topics, timers: Timers) {
    this.#context = context;
    this.#topics = topics;
    this.#timers = timers;
  }

  /** Stores all of a client's messages, or refuses them all. */
  send(topic: Topic, messages: readonly Incoming[]): Receipt[] {
    const nowMs = this.#context.clock.wallMs();
    const accepted = messages.map((message) => accept(topic.record, message, nowMs));
    return this.store(topic, accepted);
  }

  /** The same for our producer's batch, which is stored as it is unless a message must be rewritten. */
  sendDrafts(topic: Topic, drafts: Drafts): Receipt[] {
    const { bytes, starts } = drafts;
    let traffic = 0;
    let isPlain = true;
    for (const start of starts) {
      if (drafts.queueId(start) >= topic.queueCount)
        throw new OrderMqError('INVALID_ARGUMENT', `There is no queue ${drafts.queueId(start)}`);
      const kind = examine(
        topic.record,
        drafts.bodyBytes(start),
        bytes,
        drafts.propertiesStart(start),
        drafts.end(start),
      );
      isPlain &&= kind !== 'special';
      traffic |= trafficOf(kind === 'keyed', drafts.systemFlags(start));
    }
    if (!isPlain) return this.send(topic, drafts.decode());

    topic.note(traffic);
    const { log, clock } = this.#context;
    const [firstPosition, storedAtMs] = [log.nextPosition, clock.wallMs()];
    const receipts = starts.map((start) => {
      const queueId = topic.storingQueueOf(drafts.queueId(start));
      const offset = topic.nextOffset(queueId);
      const position = firstPosition + start;
      drafts.place(start, queueId, offset, position, storedAtMs);
      topic.applyMessage(queueId, offset);
      return { queueId, offset, position };
    });
    this.#context.assert(
      log.nextPosition === firstPosition,
      'a message is stored at the position that it names',
    );
    log.appendRecords(topic.id, bytes);
    return receipts;
  }

  /** Throws what `send` would, if the topic were created for these messages. */
  checkForNewTopic(messages: readonly Incoming[]): void {
    const nowMs = this.#context.clock.wallMs();
    const accepted = messages.map((message) => accept({}, message, nowMs));
    this.#timers.checkRoomFor(accepted.filter((message) => this.#mustWait(message, nowMs)).length);
  }

  store(topic: Topic, messages: readonly Accepted[], purpose?: Purpose): Receipt[] {
    const nowMs = this.#context.clock.wallMs();
    const waiting = new Set(messages.filter((message) => this.#mustWait(message, nowMs)));
    this.#timers.checkRoomFor(waiting.size, purpose);
    return messages.map((message) => {
      topic.note(trafficOf(message.isKeyed, message.content.systemFlags));
      return waiting.has(message) ? this.#delay(topic, message, nowMs) : this.#append(topic, message, nowMs);
    });
  }

  /** A delayed message takes its place in the order now, in the queue that today's size gives it. */
  release(timer: TimerRecord, record: MessageRecord): void {
    const topic = this.#topics.withId(timer.topicId);
    if (topic) {
      const wasResized = timer.queueCount !== topic.queueCount;
      this.store(topic, [copyOf(record, {}, queueIn(topic, record, timer.queueId, wasResized))]);
    }
    this.#timers.finish(timer);
  }

  #mustWait({ dueAtMs }: Accepted, nowMs: number): boolean {
    return dueAtMs !== undefined && this.#timers.holds(dueAtMs, nowMs);
  }

  #append(topic: Topic, { content, queueId: chosenQueueId }: Accepted, storedAtMs: number): Receipt {
    const queueId = topic.storingQueueOf(chosenQueueId);
    const offset = topic.nextOffset(queueId);
    const place = { topicName: topic.nameBytes, queueId, offset, storedAtMs };
    const position = this.#context.log.appendMessage(topic.id, content, place);
    topic.applyMessage(queueId, offset);
    return { queueId, offset, position };
  }

  #delay(topic: Topic, { content, queueId, dueAtMs }: Accepted, storedAtMs: number): Receipt {
    const { log } = this.#context;
    const place = { topicName: DELAY_TOPIC_NAME, queueId: 0, offset: log.nextPosition, storedAtMs };
    const position = log.appendMessage(DELAY_TOPIC_ID, content, place);
    this.#context.commit({
      type: 'timer',
      position,
      sizeBytes: recordBytes(content, DELAY_TOPIC_NAME),
      dueAtMs: dueAtMs!,
      topicId: topic.id,
      queueId,
      queueCount: topic.queueCount,
    });
    return { queueId, offset: topic.nextOffset(queueId), position };
  }
}

/**
 * Where a message that once chose a queue belongs now. A topic on several shards is never resized, and must
 * not be taken for one that was: its keys hash over more queues than this shard has.
 */
export function queueIn(
  { queueCount }: Topic,
  record: MessageRecord,
  chosenQueueId: number,
  mayBeResized: boolean,
): number {
  const key = keyOf(record.properties);
  const isRoutedByKey = key !== undefined && record.systemFlags & SystemFlag.routedByKey;
  return mayBeResized && isRoutedByKey ? queueIndexOf(key, queueCount) : chosenQueueId % queueCount;
}

/** A stored message as a new one that names its origin, with some properties changed. `undefined` removes one. */
export function copyOf(record: Original, changes: Partial<Properties>, queueId = 0): Accepted {
  const properties = Buffer.from(
    encodeProperties({ ...record.properties, ...changes, [Property.origin]: originForCopyOf(record) }),
  );
  checkSize('properties', properties.length, STORED_PROPERTIES_BYTES_MAX);
  return { content: { ...record, properties }, queueId, isKeyed: keyOf(record.properties) !== undefined };
}

function trafficOf(isKeyed: boolean, systemFlags: number): number {
  const selected = systemFlags & SystemFlag.routedByKey ? 0 : Traffic.selected;
  return (isKeyed ? Traffic.keyed : Traffic.keyless) | selected;
}
