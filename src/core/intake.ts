import { OrderMqError } from '../protocol/errors.ts';
import { queueIndexOf } from '../protocol/java-hash.ts';
import { LIMITS } from '../protocol/limits.ts';
import {
  type MessageContent,
  type MessageRecord,
  recordBytes,
  SystemFlag,
} from '../protocol/message-record.ts';
import { DELAY_TOPIC } from '../protocol/names.ts';
import {
  decodeProperties,
  encodeProperties,
  keyOf,
  type Properties,
  Property,
} from '../protocol/properties.ts';
import { PropertyPicker } from '../protocol/property-picker.ts';
import type { Receipt } from '../protocol/sequenced-send.ts';
import type { Context } from './context.ts';
import { DELAY_PROPERTIES, dueAtMsOf } from './delay.ts';
import type { TimerRecord } from './records.ts';
import type { Timers } from './timers.ts';
import { type Topic, Traffic } from './topic.ts';
import type { Topics } from './topics.ts';

export interface Incoming extends MessageContent {
  readonly queueId: number;
}

/** What a copy of a message is made from. */
export type Original = Omit<MessageRecord, 'offset' | 'position' | 'storedAtMs' | 'storeHost'>;

/** A message that is fit to store. */
export interface Accepted {
  readonly content: MessageContent;
  readonly queueId: number;
  readonly isKeyed: boolean;
  readonly dueAtMs?: number | undefined;
}

/** No topic has this id, so no consumer sees the messages that wait under it. */
const DELAY_TOPIC_ID = 0;
const DELAY_TOPIC_NAME = Buffer.from(DELAY_TOPIC);

/** What the record's length field can hold. */
const STORED_PROPERTIES_BYTES_MAX = 65_535;

/** Any of these takes a message off the fast path. */
const SPECIAL = [Property.onlyGroup, Property.transactional, ...DELAY_PROPERTIES];
const EXAMINED = new PropertyPicker([Property.key, Property.goKey, Property.tag, ...SPECIAL]);
const Examined = { key: 0, goKey: 1, tag: 2, firstSpecial: 3 } as const;

/** The way of every message into the log. */
export class Intake {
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
    const accepted = messages.map((message) => accept(topic, message, nowMs));
    return this.store(topic, accepted);
  }

  accept(topic: Topic, message: Incoming): Accepted {
    return accept(topic, message, this.#context.clock.wallMs());
  }

  store(topic: Topic, messages: readonly Accepted[]): Receipt[] {
    let delayed = 0;
    for (const { dueAtMs } of messages) if (dueAtMs !== undefined) delayed++;
    if (delayed > 0) this.#timers.checkRoomFor(delayed);
    const nowMs = this.#context.clock.wallMs();
    return messages.map((message) =>
      message.dueAtMs === undefined
        ? this.#append(topic, message, nowMs)
        : this.#delay(topic, message, nowMs),
    );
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

  #append(topic: Topic, { content, queueId: chosenQueueId, isKeyed }: Accepted, storedAtMs: number): Receipt {
    const isSelected = !(content.systemFlags & SystemFlag.routedByKey);
    topic.note((isKeyed ? Traffic.keyed : Traffic.keyless) | (isSelected ? Traffic.selected : 0));
    const queueId = chosenQueueId % (topic.record.funnel?.modulus ?? topic.queueCount);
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

/** A stored message as a new one, with some properties changed. `undefined` removes one. */
export function copyOf(record: Original, changes: Partial<Properties>, queueId = 0): Accepted {
  const properties = Buffer.from(encodeProperties({ ...record.properties, ...changes }));
  checkSize('properties', properties.length, STORED_PROPERTIES_BYTES_MAX);
  return { content: { ...record, properties }, queueId, isKeyed: keyOf(record.properties) !== undefined };
}

function accept(topic: Topic, message: Incoming, nowMs: number): Accepted {
  checkSize('body', message.body.length, LIMITS.bodyBytes);
  checkSize('properties', message.properties.length, LIMITS.propertiesBytes);
  if (message.body.length === 0) throw new OrderMqError('INVALID_ARGUMENT', 'A message needs a body');
  if (message.systemFlags & SystemFlag.transactionMask) throw transactionsUnsupported();

  EXAMINED.scan(message.properties);
  const keyPlace = EXAMINED.sizeBytes(Examined.key) > 0 ? Examined.key : Examined.goKey;
  checkExamined('key', keyPlace, LIMITS.keyBytes);
  checkExamined('tag', Examined.tag, LIMITS.tagBytes);
  const isKeyed = EXAMINED.sizeBytes(keyPlace) > 0;
  let isPlain = isKeyed || topic.record.keyProperty === undefined;
  for (let at = 0; at < SPECIAL.length; at++)
    isPlain &&= EXAMINED.sizeBytes(Examined.firstSpecial + at) === 0;
  return isPlain
    ? { content: message, queueId: message.queueId, isKeyed }
    : acceptRewritten(topic, message, nowMs);
}

/** A byte that is not UTF-8 takes three once it is decoded. */
function checkExamined(what: string, place: number, bytesMax: number): void {
  if (3 * EXAMINED.sizeBytes(place) > bytesMax)
    checkSize(what, Buffer.byteLength(EXAMINED.text(place)!), bytesMax);
}

function acceptRewritten({ record: { keyProperty } }: Topic, message: Incoming, nowMs: number): Accepted {
  const sent = decodeProperties(message.properties.toString());
  if (sent[Property.transactional]?.toLowerCase() === 'true') throw transactionsUnsupported();
  const dueAtMs = dueAtMsOf(sent, nowMs);
  const fromProperty = keyProperty !== undefined && Object.hasOwn(sent, keyProperty) ? sent[keyProperty] : '';
  const key = keyOf(sent) ?? (fromProperty || undefined);
  checkSize('key', Buffer.byteLength(key ?? ''), LIMITS.keyBytes);

  // The key is written into the message, so that it stays what it was whatever becomes of the topic.
  const rewritten = { ...sent, [Property.key]: key, [Property.onlyGroup]: undefined };
  const properties = Buffer.from(encodeProperties(rewritten));
  checkSize('properties', properties.length, LIMITS.propertiesBytes);
  return {
    content: { ...message, properties },
    queueId: message.queueId,
    isKeyed: key !== undefined,
    dueAtMs,
  };
}

function checkSize(what: string, sizeBytes: number, bytesMax: number): void {
  if (sizeBytes <= bytesMax) return;
  throw new OrderMqError(
    'MESSAGE_TOO_LARGE',
    `The limit for a message's ${what} is ${bytesMax} bytes, not ${sizeBytes}`,
  );
}

export function transactionsUnsupported(): OrderMqError {
  return new OrderMqError('UNSUPPORTED', 'ordermq does not support transactional messages');
}
