import { RequestCode, ResponseCode } from '../../protocol/codes.ts';
import { OrderMqError } from '../../protocol/errors.ts';
import { LIMITS } from '../../protocol/limits.ts';
import type { IndexEntry } from '../../protocol/log.ts';
import { Property } from '../../protocol/properties.ts';
import { withBodyCrcs } from '../../store/stored-records.ts';
import type { Exchange, Handlers, Reply } from '../network/exchange.ts';
import { breathe } from '../shard/job.ts';

export const LOOKUP_HANDLERS: Handlers = {
  async [RequestCode.fetchByPosition](exchange) {
    return { body: await readFor(exchange, [await entryAt(exchange, exchange.natural('offset'))]) };
  },
  [RequestCode.findByKey]: findByKey,
};

/** Neither a deleted topic's messages nor delayed ones that still wait can be fetched, nor another's. */
export async function entryAt({ shard, access }: Exchange, position: number): Promise<IndexEntry> {
  const entry = await shard.store.catalog.entryAt(position);
  const topic = entry && shard.state.topics.withId(entry.topicId);
  if (topic && access.isAllowed('read', 'topic', topic.name)) return entry;
  throw new OrderMqError('MESSAGE_NOT_FOUND', `There is no message at position ${position}`);
}

/** The newest matches, in log order. */
async function findByKey(exchange: Exchange): Promise<Reply> {
  const { shard, request } = exchange;
  const topic = shard.state.topics.get(exchange.text('topic'));
  const key = exchange.text('key');
  const isById = request.fields._UNIQUE_KEY_QUERY === 'true';
  const limit = Math.max(1, Math.min(exchange.integer('maxNum', 64), LIMITS.readMessages));
  const [fromMs, untilMs] = [
    exchange.integer('beginTimestamp', 0),
    exchange.integer('endTimestamp', Infinity),
  ];

  let found: IndexEntry[] = [];
  for await (const entries of shard.store.catalog.find(topic.id, isById ? { id: key } : { key })) {
    found = found
      .concat(entries.filter(({ storedAtMs }) => storedAtMs >= fromMs && storedAtMs <= untilMs))
      .slice(-limit);
    await breathe();
  }
  const matches: IndexEntry[] = [];
  let bytes = 0;
  for (const entry of found.reverse()) {
    if (isById && (await shard.readRecord(entry)).properties[Property.id] !== key) continue;
    matches.unshift(entry);
    if ((bytes += entry.sizeBytes) >= LIMITS.readBytes) break;
  }

  const fields = {
    indexLastUpdateTimestamp: shard.clock.wallMs(),
    indexLastUpdatePhyoffset: shard.store.catalog.end,
  };
  if (matches.length === 0) return { code: ResponseCode.notFound, remark: 'No message matches', fields };
  return { fields, body: await readFor(exchange, matches) };
}

function readFor({ shard, peer }: Exchange, entries: readonly IndexEntry[]): Promise<Buffer> {
  const sizeBytes = entries.reduce((sum, entry) => sum + entry.sizeBytes, 0);
  return peer.whenRoomFor(sizeBytes, () => shard.read(entries, peer.storeHost)).then(withBodyCrcs);
}
