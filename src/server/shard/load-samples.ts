// What a topic's messages are made of: those that come now, and those that a group has left.
import type { Subscription } from '../../core/groups/subscription.ts';
import { HeavyKeys } from '../../core/topics/heavy-keys.ts';
import type { Sample } from '../../core/topics/load-advice.ts';
import type { Topic } from '../../core/topics/topic.ts';
import type { IndexEntry } from '../../model/log.ts';
import type { Catalog } from '../../store/catalog.ts';
import { yieldToEventLoop } from './job.ts';

const RECENT_MS = 60_000;
const SAMPLED_MAX = 100_000;
const SKETCH_COUNTERS = 1024;
const HOT_KEYS_MAX = 10;

/** Messages from before a resize say nothing of the queues that the topic has now. */
export function sampleRecent(catalog: Catalog, topic: Topic, nowMs: number): Promise<Sample> {
  const { spreadFrom = 0 } = topic.record;
  const isRecent = ({ position, storedAtMs }: IndexEntry): boolean =>
    position >= spreadFrom && storedAtMs > nowMs - RECENT_MS;
  return sampleNewest(catalog, topic, isRecent, isRecent);
}

export function sampleBacklog(catalog: Catalog, topic: Topic, subscription: Subscription): Promise<Sample> {
  return sampleNewest(catalog, topic, (entry) => subscription.mayBeWaiting(entry));
}

/** `mayGoPast`: whether anything before this entry can be wanted. */
async function sampleNewest(
  catalog: Catalog,
  topic: Topic,
  isWanted: (entry: IndexEntry) => boolean,
  mayGoPast: (entry: IndexEntry) => boolean = () => true,
): Promise<Sample> {
  const { spreadFrom = 0 } = topic.record;
  const sketch = new HeavyKeys(SKETCH_COUNTERS);
  const sample = { count: 0, keyedCount: 0, formerCount: 0, countsByQueue: [] as number[] };
  for await (const entries of catalog.newest(topic.id, SAMPLED_MAX)) {
    for (const { queueId, key, position, isUnordered } of entries.filter(isWanted)) {
      sample.count++;
      sample.countsByQueue[queueId] = (sample.countsByQueue[queueId] ?? 0) + 1;
      if (position < spreadFrom) sample.formerCount++;
      if (key !== undefined) sketch.add(key);
      if (key !== undefined || isUnordered) sample.keyedCount++;
    }
    if (entries[0] && !mayGoPast(entries[0])) break;
    await yieldToEventLoop();
  }
  const hotKeys = sketch
    .heaviest(HOT_KEYS_MAX)
    .map(([key, count]) => ({ key, count, share: count / sample.count }));
  return { ...sample, hotKeys };
}
