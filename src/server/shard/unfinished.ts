// Finds the messages that a group has yet to handle in one lane or queue.
import type { Subscription } from '../../core/groups/subscription.ts';
import type { LaneId } from '../../model/consuming.ts';
import type { IndexEntry } from '../../model/log.ts';
import type { Catalog } from '../../store/catalog.ts';
import { yieldToEventLoop } from './job.ts';

const PAGE_ENTRIES = 4096;

export type Pages = AsyncIterable<readonly IndexEntry[]>;

export async function* waitingInLane(catalog: Catalog, subscription: Subscription, id: LaneId): Pages {
  const { topic, lanes, floorOf } = subscription;
  if (!topic) return;
  const isWanted = (entry: IndexEntry): boolean =>
    subscription.laneOf(entry) === id && subscription.isWaiting(entry);
  const from = Math.min(lanes.table.get(id)?.head ?? Infinity, lanes.table.cursor);
  if (typeof id === 'string') {
    for await (const entries of catalog.find(topic.id, { key: id }, from, floorOf)) {
      yield entries.filter(isWanted);
      await yieldToEventLoop();
    }
    return;
  }
  for (let position = from, end = catalog.end; position < end; await yieldToEventLoop()) {
    const page = await catalog.scanTopic(topic.id, position, floorOf);
    yield page.entries.filter(isWanted);
    position = page.next;
  }
}

export async function* waitingInQueue(catalog: Catalog, subscription: Subscription, queueId: number): Pages {
  const { topic } = subscription;
  if (!topic) return;
  const end = catalog.endOffset(topic.id, queueId);
  for (let offset = subscription.floorOf(queueId); offset < end; await yieldToEventLoop()) {
    const entries = await catalog.scanQueue(topic.id, queueId, offset, PAGE_ENTRIES);
    yield entries.filter((entry) => subscription.isWaiting(entry));
    offset = (entries.at(-1)?.offset ?? end) + 1;
  }
}

/** Counts, by tag, some of the messages that the lanes have taken on and not finished. */
export async function tagsInLanes(
  catalog: Catalog,
  subscription: Subscription,
  isCounted: (tag: string | undefined) => boolean,
): Promise<Map<string | undefined, number>> {
  const { topic, lanes, floorOf } = subscription;
  const counts = new Map<string | undefined, number>();
  for (let position = lanes.floorPosition; topic && position < lanes.table.cursor; await yieldToEventLoop()) {
    const page = await catalog.scanTopic(topic.id, position, floorOf);
    for (const entry of page.entries) {
      if (entry.position < lanes.table.cursor && isCounted(entry.tag) && subscription.isWaiting(entry))
        counts.set(entry.tag, (counts.get(entry.tag) ?? 0) + 1);
    }
    position = page.next;
  }
  return counts;
}

export async function firstOf(pages: Pages): Promise<IndexEntry | undefined> {
  for await (const [first] of pages) if (first) return first;
  return undefined;
}

export async function firstAndCountOf(
  pages: Pages,
): Promise<{ first: IndexEntry | undefined; count: number }> {
  let first: IndexEntry | undefined;
  let count = 0;
  for await (const entries of pages) {
    first ??= entries[0];
    count += entries.length;
  }
  return { first, count };
}
