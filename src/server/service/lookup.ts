import { DELAY_PROPERTIES } from '../../core/messages/delay.ts';
import { HELD_TOPIC_ID } from '../../core/messages/held.ts';
import type { TimerRecord } from '../../core/records.ts';
import type { Topic } from '../../core/topics/topic.ts';
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import type { IndexEntry } from '../../model/log.ts';
import { type MessageRecord, Property, SystemFlag } from '../../model/message.ts';
import { originForCopyOf } from '../../model/origin.ts';
import { encodeRecord } from '../../protocol/message/message-record.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import type { Lookup } from '../../store/segment-index.ts';
import { yieldToEventLoop } from '../shard/job.ts';
import { readRecord, readRecords } from '../shard/read-records.ts';
import type { RequestContext } from './context.ts';

/** A message of `topic`. With a timer, it was still waiting when it was found. */
interface Match {
  readonly entry: IndexEntry;
  readonly topic: Topic;
  readonly timer?: TimerRecord | undefined;
}

export interface Search {
  readonly topic: string;
  readonly lookup: Lookup;
  readonly fromMs: number;
  readonly untilMs: number;
  readonly limit: number;
  /** The oldest from this position on, in place of the newest. */
  readonly fromPosition?: number | undefined;
  readonly beforePosition?: number | undefined;
}

/** Its record, in the layout of the log. */
export async function readAt(context: RequestContext, position: number): Promise<Buffer> {
  return readFor(context, [await matchAt(context, position)]);
}

/** A message that consumers can have got, so not a delayed one that still waits. */
export async function entryAt(context: RequestContext, position: number): Promise<IndexEntry> {
  const { entry, timer } = await matchAt(context, position);
  if (timer) throw notFoundAt(position);
  return entry;
}

async function matchAt(context: RequestContext, position: number): Promise<Match> {
  const entry = await context.shard.store.catalog.entryAt(position);
  const match = entry && toMatch(context, entry);
  if (match && context.access.isAllowed('read', 'topic', match.topic.name)) return match;
  throw notFoundAt(position);
}

function notFoundAt(position: number): OrderMqError {
  return new OrderMqError('MESSAGE_NOT_FOUND', `There is no message at position ${position}`);
}

/** Nothing for a deleted topic's message, a released one's place of waiting, or a copy for a hidden group. */
function toMatch({ shard: { state }, access }: RequestContext, entry: IndexEntry): Match | undefined {
  const timer = state.timers.at(entry.position);
  const topic = state.topics.withId(timer?.topicId ?? entry.topicId);
  const isHidden = entry.onlyGroup !== undefined && !access.canSee('group', entry.onlyGroup);
  return topic && !isHidden ? { entry, topic, timer } : undefined;
}

/** The records of the newest matches, in log order. Nothing if there are none. */
export async function findMessages(
  context: RequestContext,
  search: Search,
): Promise<{ records: Buffer; hasMore: boolean } | undefined> {
  const { shard } = context;
  const topic = shard.state.topics.get(search.topic);
  const limit = Math.max(1, Math.min(search.limit, LIMITS.readMessages));
  const oneMore = { ...search, limit: limit + 1 };

  // In this order a message that is released meanwhile may be found twice, but is never missed.
  const waiting = await bestMatches(context, topic, HELD_TOPIC_ID, oneMore);
  await shard.log.durable();
  const found = [...waiting, ...(await bestMatches(context, topic, topic.id, oneMore))];
  let bytes = 0;
  const matches = found
    .sort(bestFirst(search))
    .slice(0, limit)
    .filter(({ entry: { sizeBytes } }) => (bytes += sizeBytes) - sizeBytes < LIMITS.readBytes)
    .sort((a, b) => a.entry.position - b.entry.position);
  if (matches.length === 0) return undefined;
  return { records: await readFor(context, matches), hasMore: found.length > matches.length };
}

function bestFirst({ fromPosition }: Search): (a: Match, b: Match) => number {
  return (a, b) => (a.entry.position - b.entry.position) * (fromPosition === undefined ? -1 : 1);
}

/** The topic's matches among what the log holds under the id `storedUnder`. */
async function bestMatches(
  context: RequestContext,
  topic: Topic,
  storedUnder: number,
  search: Search,
): Promise<Match[]> {
  const { lookup, fromMs, untilMs, limit, fromPosition, beforePosition = Infinity } = search;
  const { shard } = context;
  const isForward = fromPosition !== undefined;
  let found: Match[] = [];
  for await (const entries of shard.store.catalog.find(storedUnder, lookup, fromPosition)) {
    const best: Match[] = [];
    for (const entry of isForward ? entries : entries.reverse()) {
      const isInRange =
        entry.storedAtMs >= fromMs && entry.storedAtMs <= untilMs && entry.position < beforePosition;
      const match = isInRange && toMatch(context, entry);
      if (!match || match.topic !== topic) continue;
      // The index has only the hash of an id, and a collision must not take a place within the limit.
      if ('id' in lookup && (await readRecord(shard.store, entry)).properties[Property.id] !== lookup.id)
        continue;
      if (best.push(match) === limit) break;
    }
    found = found.concat(best).sort(bestFirst(search)).slice(0, limit);
    if (isForward && found.length === limit) break;
    await yieldToEventLoop();
  }
  return found;
}

async function readFor(context: RequestContext, matches: readonly Match[]): Promise<Buffer> {
  const { shard, client } = context;
  const entries = matches.map(({ entry }) => entry);
  const sizeBytes = entries.reduce((sum, entry) => sum + entry.sizeBytes, 0);
  let bytes = await client.whenRoomFor(sizeBytes, () => readRecords(shard.store, entries, client.storeHost));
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
  return bytes;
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
