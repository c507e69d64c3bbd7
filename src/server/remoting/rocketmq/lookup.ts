import { DELAY_PROPERTIES } from '../../../core/messages/delay.ts';
import { DELAY_TOPIC_ID } from '../../../core/messages/message-writer.ts';
import type { TimerRecord } from '../../../core/records.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import { OrderMqError } from '../../../model/errors.ts';
import { LIMITS } from '../../../model/limits.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { type MessageRecord, Property, SystemFlag } from '../../../model/message.ts';
import { originForCopyOf } from '../../../model/origin.ts';
import { encodeRecord } from '../../../protocol/message/message-record.ts';
import { decodeRecords } from '../../../protocol/message/record-list.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import type { Lookup } from '../../../store/segment-index.ts';
import { yieldToEventLoop } from '../../shard/job.ts';
import type { Exchange, Handlers, Reply } from '../exchange.ts';
import { forStockClient } from './stock-records.ts';

/** A message of `topic`. With a timer, it was still waiting when it was found. */
interface Match {
  readonly entry: IndexEntry;
  readonly topic: Topic;
  readonly timer?: TimerRecord | undefined;
}

export const LOOKUP_HANDLERS: Handlers = {
  async [RequestCode.fetchByPosition](exchange) {
    return { body: await readFor(exchange, [await matchAt(exchange, exchange.natural('offset'))]) };
  },
  [RequestCode.findByKey]: findByKey,
};

/** A message that consumers can have got, so not a delayed one that still waits. */
export async function entryAt(exchange: Exchange, position: number): Promise<IndexEntry> {
  const { entry, timer } = await matchAt(exchange, position);
  if (timer) throw notFoundAt(position);
  return entry;
}

async function matchAt(exchange: Exchange, position: number): Promise<Match> {
  const entry = await exchange.shard.store.catalog.entryAt(position);
  const match = entry && toMatch(exchange, entry);
  if (match && exchange.access.isAllowed('read', 'topic', match.topic.name)) return match;
  throw notFoundAt(position);
}

function notFoundAt(position: number): OrderMqError {
  return new OrderMqError('MESSAGE_NOT_FOUND', `There is no message at position ${position}`);
}

/** Nothing for a deleted topic's message, a released one's place of waiting, or a copy for a hidden group. */
function toMatch({ shard: { state }, access }: Exchange, entry: IndexEntry): Match | undefined {
  const timer = state.timers.at(entry.position);
  const topic = state.topics.withId(timer?.topicId ?? entry.topicId);
  const isHidden = entry.onlyGroup !== undefined && !access.canSee('group', entry.onlyGroup);
  return topic && !isHidden ? { entry, topic, timer } : undefined;
}

/** The newest matches, in log order. */
async function findByKey(exchange: Exchange): Promise<Reply> {
  const { shard } = exchange;
  const topic = shard.state.topics.get(exchange.text('topic'));
  const limit = Math.max(1, Math.min(exchange.integer('maxNum', 64), LIMITS.readMessages));

  // In this order a message that is released meanwhile may be found twice, but is never missed.
  const waiting = await newestMatches(exchange, topic, DELAY_TOPIC_ID, limit);
  await shard.log.durable();
  const found = [...waiting, ...(await newestMatches(exchange, topic, topic.id, limit))];
  let bytes = 0;
  const matches = found
    .sort((a, b) => b.entry.position - a.entry.position)
    .slice(0, limit)
    .filter(({ entry: { sizeBytes } }) => (bytes += sizeBytes) - sizeBytes < LIMITS.readBytes)
    .reverse();

  const fields = {
    indexLastUpdateTimestamp: shard.clock.wallMs(),
    indexLastUpdatePhyoffset: shard.store.catalog.end,
  };
  if (matches.length === 0) return { code: ResponseCode.notFound, remark: 'No message matches', fields };
  return { fields, body: await readFor(exchange, matches) };
}

/** The topic's matches among what the log holds under the id `storedUnder`. */
async function newestMatches(
  exchange: Exchange,
  topic: Topic,
  storedUnder: number,
  limit: number,
): Promise<Match[]> {
  const { shard, request } = exchange;
  const key = exchange.text('key');
  const lookup: Lookup = request.fields._UNIQUE_KEY_QUERY === 'true' ? { id: key } : { key };
  const [fromMs, untilMs] = [
    exchange.integer('beginTimestamp', 0),
    exchange.integer('endTimestamp', Infinity),
  ];

  let found: Match[] = [];
  for await (const entries of shard.store.catalog.find(storedUnder, lookup)) {
    const newest: Match[] = [];
    for (const entry of entries.reverse()) {
      const match = entry.storedAtMs >= fromMs && entry.storedAtMs <= untilMs && toMatch(exchange, entry);
      if (!match || match.topic !== topic) continue;
      // The index has only the hash of an id, and a collision must not take a place within the limit.
      if ('id' in lookup && (await shard.readRecord(entry)).properties[Property.id] !== key) continue;
      if (newest.push(match) === limit) break;
    }
    found = found.concat(newest.reverse()).slice(-limit);
    await yieldToEventLoop();
  }
  return found;
}

async function readFor(exchange: Exchange, matches: readonly Match[]): Promise<Buffer> {
  const { shard, peer, request } = exchange;
  const entries = matches.map(({ entry }) => entry);
  const sizeBytes = entries.reduce((sum, entry) => sum + entry.sizeBytes, 0);
  let bytes = await peer.whenRoomFor(sizeBytes, () => shard.read(entries, peer.storeHost));
  if (matches.some(({ timer }) => timer)) {
    const records = decodeRecords(bytes);
    const arrived = new Set(records.filter((_, at) => !matches[at]!.timer).map(originForCopyOf));
    const shown = records.flatMap((record, at) => {
      const { topic, timer } = matches[at]!;
      if (!timer) return [record];
      const isFoundTwice = !shard.state.timers.has(timer.position) && arrived.has(originForCopyOf(record));
      return isFoundTwice ? [] : [asWaiting(record, topic, timer)];
    });
    bytes = Buffer.concat(shown.map(encodeRecord));
  }
  return exchange.has(ExtraField.ourClient) ? bytes : forStockClient(bytes, request.version);
}

/** In the queue that it is bound for, at the offset that it would get now, and with its due time. */
function asWaiting(record: MessageRecord, topic: Topic, { queueId, dueAtMs }: TimerRecord): MessageRecord {
  const properties = { ...record.properties };
  for (const name of DELAY_PROPERTIES) delete properties[name];
  properties[Property.deliverAtMs] = String(dueAtMs);
  const systemFlags = record.systemFlags | SystemFlag.waiting;
  return {
    ...record,
    topic: topic.name,
    queueId,
    offset: topic.nextOffset(queueId),
    properties,
    systemFlags,
  };
}
