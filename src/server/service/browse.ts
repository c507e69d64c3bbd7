// RocketMQ's tools read queues as pull consumers of one well-known group. They only look, so they get no group here:
// it would show a lag that nobody means to work off.
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import type { IndexEntry } from '../../model/log.ts';
import { TOOLS_GROUP } from '../../model/names.ts';
import { queueKeyOf } from '../../store/queue-table.ts';
import { endOffset } from '../shard/queue-offsets.ts';
import { readRecords } from '../shard/read-records.ts';
import type { Client, RequestContext } from './context.ts';
import type { PullOutcome, PullRequest } from './pull/pull.ts';
import { topicWithQueue } from './pull/queue-reader.ts';

const toolIds = new WeakMap<Client, string>();

export function noteTool(client: Client, clientId: string): void {
  toolIds.set(client, clientId);
}

/** A tool asks who shares its group's queues, as every consumer does. It has them to itself. */
export function toolIdOn(client: Client, group: string): string | undefined {
  return group === TOOLS_GROUP ? toolIds.get(client) : undefined;
}

/** A push consumer names no filter in its pulls. If it takes this group's name, it is a consumer like any other. */
export function isBrowsing({ group, isStock, filter }: PullRequest): boolean {
  return group === TOOLS_GROUP && isStock && filter !== undefined;
}

export async function browse(context: RequestContext, request: PullRequest): Promise<PullOutcome> {
  const { shard, client, access } = context;
  const { queueId, offset } = request;
  const { catalog } = shard.store;
  const filter = request.filter!;
  if (filter.needsProperties)
    throw new OrderMqError('UNSUPPORTED', `The group ${TOOLS_GROUP} filters only by tags: use another group`);
  const topic = topicWithQueue(shard, request.topic, queueId);
  const outcome = (status: PullOutcome['status'], nextOffset: number): PullOutcome => {
    return { status, nextOffset, topic, generation: 0, committed: undefined };
  };

  if (offset === endOffset(catalog, topic, queueId) && request.waitMs > 0)
    await shard.signals.wait(
      [queueKeyOf(topic.id, queueId), client],
      Math.min(request.waitMs, LIMITS.waitMs),
    );
  topic.checkIsReadable();
  const end = endOffset(catalog, topic, queueId);
  if (offset < 0 || offset > end) return outcome('moved', offset < 0 ? topic.minOffset(queueId) : end);
  const maxMessages = Math.max(1, Math.min(request.maxMessages, LIMITS.readMessages));
  const page = await client.inTurn(() => catalog.scanQueue(topic.id, queueId, offset, maxMessages));
  // Below the minimum offset, retention has kept what some group has not finished.
  if (offset < topic.minOffset(queueId) && page[0]?.offset !== offset)
    return outcome('moved', topic.minOffset(queueId));
  if (page.length === 0) return outcome(offset < end ? 'unmatched' : 'none', end);

  const entries: IndexEntry[] = [];
  let [sizeBytes, nextOffset] = [0, offset];
  for (const entry of page) {
    if (entries.length > 0 && sizeBytes >= Math.min(request.maxBytes, LIMITS.readBytes)) break;
    nextOffset = entry.offset + 1;
    const isHidden = entry.onlyGroup !== undefined && !access.canSee('group', entry.onlyGroup);
    if (isHidden || !filter.matches(entry)) continue;
    entries.push(entry);
    sizeBytes += entry.sizeBytes;
  }
  if (entries.length === 0) return outcome('unmatched', nextOffset);
  const records = await client.whenRoomFor(sizeBytes, () =>
    readRecords(shard.store, entries, client.storeHost),
  );
  return { ...outcome('found', nextOffset), records };
}
