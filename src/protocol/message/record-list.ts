import { OrderMqError } from '../../model/errors.ts';
import { type MessageRecord, SystemFlag } from '../../model/message.ts';
import { ByteReader } from '../byte-reader.ts';
import { isMessageMagic, RecordField, SHORT_TOPIC_MAGIC } from './message-record.ts';
import { decodeProperties } from './properties.ts';

/**
 * Message records laid end to end. All are checked at once, and each is decoded when it is wanted: thousands of
 * decoded ones that wait for a handler would keep the garbage collector busier than the handler.
 */
export class RecordList {
  readonly #reader: ByteReader;
  #starts: number[] = [];
  /** The record that was decoded last. The next usually has the same topic and hosts, and shares them. */
  #last: MessageRecord | undefined;
  #lastStart = -1;
  #lastTopicName: Buffer | undefined;

  /** One bad record fails them all. */
  constructor(bytes: Buffer) {
    const reader = (this.#reader = new ByteReader(bytes, 'message record'));
    while (reader.remainingBytes > 0) this.#starts.push(stepOverRecord(reader));
  }

  get length(): number {
    return this.#starts.length;
  }

  /** Its body is a view of the list's bytes. */
  at(index: number): MessageRecord | undefined {
    const start = this.#starts[index];
    if (start === undefined) return undefined;
    if (start !== this.#lastStart) this.#last = this.#decode(start);
    this.#lastStart = start;
    return this.#last;
  }

  positionAt(index: number): number {
    return this.#reader.seek(this.#starts[index]! + RecordField.position).uint64();
  }

  /** Drops the records that are not wanted. */
  keep(isWanted: (record: MessageRecord) => boolean): void {
    this.#starts = this.#starts.filter((_, index) => isWanted(this.at(index)!));
  }

  toArray(): MessageRecord[] {
    return this.#starts.map((_, index) => this.at(index)!);
  }

  #decode(start: number): MessageRecord {
    const reader = this.#reader.seek(start + RecordField.magic);
    const last = this.#last;
    const magic = reader.uint(4);
    reader.skip(4);
    const queueId = reader.uint(4);
    const userFlag = reader.uint(4) | 0;
    const offset = reader.uint64();
    const position = reader.uint64();
    const systemFlags = reader.uint(4);
    const bornAtMs = reader.uint64();
    const bornHost = reader.bytes(hostBytes(systemFlags & SystemFlag.bornHostIpv6), last?.bornHost);
    const storedAtMs = reader.uint64();
    const storeHost = reader.bytes(hostBytes(systemFlags & SystemFlag.storeHostIpv6), last?.storeHost);
    const reconsumeCount = reader.uint(4);
    reader.skip(8);
    const body = reader.bytes(reader.uint(4));
    const topicName = reader.bytes(topicBytes(reader, magic), this.#lastTopicName);
    const topic = topicName === this.#lastTopicName ? last!.topic : topicName.toString();
    this.#lastTopicName = topicName;
    const properties = decodeProperties(reader.text(reader.uint(2)));
    return {
      topic,
      queueId,
      offset,
      position,
      body,
      properties,
      userFlag,
      systemFlags,
      bornAtMs,
      bornHost,
      storedAtMs,
      storeHost,
      reconsumeCount,
    };
  }
}

export function decodeRecords(bytes: Buffer): MessageRecord[] {
  return new RecordList(bytes).toArray();
}

const hostBytes = (isIpv6: number): number => (isIpv6 ? 20 : 8);
const topicBytes = (reader: ByteReader, magic: number): number =>
  reader.uint(magic === SHORT_TOPIC_MAGIC ? 1 : 2);

/** Returns where the record starts. */
function stepOverRecord(reader: ByteReader): number {
  const start = reader.at;
  const end = start + reader.uint(4);
  const magic = reader.uint(4);
  if (!isMessageMagic(magic)) throw malformed('bad magic');
  reader.skip(RecordField.systemFlags - RecordField.bodyCrc);
  const flags = reader.uint(4);
  const widening =
    hostBytes(flags & SystemFlag.bornHostIpv6) + hostBytes(flags & SystemFlag.storeHostIpv6) - 16;
  reader.skip(RecordField.bodyLength - RecordField.bornAtMs + widening);
  reader.skip(reader.uint(4));
  reader.skip(topicBytes(reader, magic));
  reader.skip(reader.uint(2));
  if (reader.at !== end) throw malformed('its fields do not match its size');
  return start;
}

function malformed(problem: string): OrderMqError {
  return new OrderMqError('PROTOCOL_ERROR', `Malformed message record: ${problem}`);
}

/** Of sound records, laid end to end. */
export function countRecords(records: Buffer): number {
  let count = 0;
  for (let start = 0; start < records.length; start += records.readUInt32BE(start)) count++;
  return count;
}
