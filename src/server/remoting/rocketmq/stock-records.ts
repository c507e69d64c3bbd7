// Stock clients read a record's lengths as signed numbers. They take a longer topic or longer properties for
// negative ones, and lose that message and those behind it. What the broker adds to a copy can pass both, so the
// log keeps the copy whole, and a stock client gets as much of it as it can read.
import { DELAY_PROPERTIES } from '../../../core/messages/delay.ts';
import { LIMITS } from '../../../model/limits.ts';
import { type MessageRecord, type Properties, Property } from '../../../model/message.ts';
import { isRetryTopic } from '../../../model/names.ts';
import { TRANSIT_PROPERTIES } from '../../../model/transit-properties.ts';
import { viewOf } from '../../../protocol/byte-reader.ts';
import {
  encodeRecord,
  propertiesStart,
  RecordField,
  SHORT_TOPIC_MAGIC,
} from '../../../protocol/message/message-record.ts';
import { encodeProperties, VALUE_END } from '../../../protocol/message/properties.ts';
import { decodeRecords } from '../../../protocol/message/record-list.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { withBodyCrcs } from '../../../store/stored-records.ts';
import type { Exchange } from '../exchange.ts';
import { clusterPropertyOf } from './built-in-topics.ts';

/** Release 5.1.0. */
const FIRST_VERSION_WITH_LONG_TOPICS = 433;
const REGION = 'DefaultRegion';

/** Sound records, laid end to end, as a stock client of this release can read them. */
export function forStockClient(records: Buffer, version: number): Buffer {
  const view = viewOf(records);
  const readsLongTopics = version >= FIRST_VERSION_WITH_LONG_TOPICS;
  const pieces: Buffer[] = [];
  let doneUntil = 0;
  for (let start = 0, end; start < records.length; start = end) {
    end = start + view.getUint32(start + RecordField.size);
    const topicFits = readsLongTopics || view.getUint32(start + RecordField.magic) === SHORT_TOPIC_MAGIC;
    if (topicFits && end - propertiesStart(view, start) <= LIMITS.propertiesBytes) continue;
    const record = decodeRecords(records.subarray(start, end))[0]!;
    // A client shows a retried message under its own topic, whether it has that from the field or the note.
    const topic = topicFits && !isRetryTopic(record.topic) ? record.topic : shortTopicOf(record);
    const properties = thatFit(record.properties);
    pieces.push(records.subarray(doneUntil, start), encodeRecord({ ...record, topic, properties }));
    doneUntil = end;
  }
  return doneUntil === 0 ? records : Buffer.concat([...pieces, records.subarray(doneUntil)]);
}

/** Adds encoded properties to each record that has room for them. Where a name is repeated, the last counts. */
function withProperties(records: Buffer, added: string): Buffer {
  const view = viewOf(records);
  const suffix = Buffer.from(VALUE_END + added);
  let count = 0;
  for (let start = 0; start < records.length; start += view.getUint32(start + RecordField.size)) count++;

  const target = Buffer.allocUnsafe(records.length + count * suffix.length);
  let at = 0;
  for (let start = 0, end; start < records.length; start = end) {
    end = start + view.getUint32(start + RecordField.size);
    const propertiesAt = propertiesStart(view, start);
    const lacksSeparator = propertiesAt < end && records[end - 1] !== suffix[0];
    let sizeBytes = records.copy(target, at, start, end);
    if (end - propertiesAt + suffix.length <= LIMITS.propertiesBytes)
      sizeBytes += suffix.copy(target, at + sizeBytes, lacksSeparator ? 0 : 1);
    target.writeUInt32BE(sizeBytes, at + RecordField.size);
    target.writeUInt16BE(sizeBytes - (propertiesAt - start), at + propertiesAt - start - 2);
    at += sizeBytes;
  }
  return target.subarray(0, at);
}

function shortTopicOf({ topic, properties }: MessageRecord): string {
  const name = Buffer.from(properties[Property.originTopic] ?? topic).subarray(0, LIMITS.topicNameBytes);
  // Streaming, so that a character that is cut in two is left out.
  return new TextDecoder().decode(name, { stream: true });
}

/** What a producer sent fits by itself. Only what a consumer then added can make the largest property go. */
function thatFit(all: Properties): Properties {
  const sizeBytes = (name: string): number => Buffer.byteLength(name + all[name]!) + 2;
  const largestFirst = Object.keys(all).sort((a, b) => sizeBytes(b) - sizeBytes(a));
  const kept = { ...all };
  let excessBytes = Buffer.byteLength(encodeProperties(all)) - LIMITS.propertiesBytes;
  for (const name of [...TRANSIT_PROPERTIES, ...DELAY_PROPERTIES, ...largestFirst]) {
    if (excessBytes <= 0) break;
    if (!Object.hasOwn(kept, name)) continue;
    excessBytes -= sizeBytes(name);
    delete kept[name];
  }
  return kept;
}

/** Records of the log, as this request's client can read them. */
export function recordsFor(exchange: Exchange, records: Buffer): Buffer {
  if (exchange.has(ExtraField.ourClient)) return records;
  // RocketMQ stores these with each message. Java cannot reply without the first, nor trace without the second.
  const added = encodeProperties({ CLUSTER: clusterPropertyOf(exchange.node), MSG_REGION: REGION });
  return withBodyCrcs(withProperties(forStockClient(records, exchange.request.version), added));
}
