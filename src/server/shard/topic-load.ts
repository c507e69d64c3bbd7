// The hot-spot report. It is read from the index when asked for, so sends pay nothing for it.
import type { Clock } from '../../core/context.ts';
import type { ShardState } from '../../core/shard-state.ts';
import { HeavyKeys } from '../../core/topics/heavy-keys.ts';
import { adviceFor, type Symptoms } from '../../core/topics/load-advice.ts';
import type { Topic } from '../../core/topics/topic.ts';
import type { TopicLoad } from '../../model/descriptions.ts';
import { skewOf } from '../../model/skew.ts';
import type { Catalog } from '../../store/catalog.ts';
import type { Store } from '../../store/store.ts';
import { type Access, FULL_ACCESS } from '../security/access.ts';
import { yieldToEventLoop } from './job.ts';
import { orderingOf } from './ordering/ordering-of.ts';
import { endOffset } from './queue-offsets.ts';

const RATE_WINDOW_MS = 10_000;
const SAMPLED_MAX = 100_000;
const SKETCH_COUNTERS = 1024;
const HOT_KEYS_MAX = 10;

export interface LoadSources {
  readonly state: ShardState;
  readonly store: Store;
  readonly clock: Clock;
}

export interface QueueLoad {
  readonly rate: number;
  readonly lag: number;
  readonly sampled: number;
}

/** The figures cover every group. The advice names only one that `access` may see. */
export async function measureLoad(
  sources: LoadSources,
  topic: Topic,
  access: Access = FULL_ACCESS,
): Promise<{ queues: QueueLoad[]; load: TopicLoad }> {
  const { counts, hotKeys, keyedCount } = await sampleNewest(sources.store.catalog, topic);
  const { lags, slowest } = await worstLags(sources, topic, access);
  const queues: QueueLoad[] = [];
  for (const queueId of topic.queueIds) {
    queues.push({
      rate: await rateOf(sources, topic, queueId),
      lag: lags[queueId] ?? 0,
      sampled: counts[queueId] ?? 0,
    });
  }
  const sampled = queues.reduce((sum, queue) => sum + queue.sampled, 0);
  const facts = {
    sampled,
    skew: skewOf(queues.slice(0, topic.queueCount)),
    hotKeys: hotKeys.map(([key, count]) => ({ key, count, share: count / sampled })),
  };
  return {
    queues,
    load: { ...facts, ...adviceFor(topic, { ...facts, keyedShare: keyedCount / sampled, slowest }) },
  };
}

/** Messages stored a second, lately. */
export async function rateOf(
  { store: { catalog }, clock }: LoadSources,
  topic: Topic,
  queueId: number,
): Promise<number> {
  const storedAtMs = clock.wallMs() - RATE_WINDOW_MS;
  const first = await catalog.firstInQueue(topic.id, queueId, { storedAtMs });
  return first ? ((endOffset(catalog, topic, queueId) - first.offset) * 1000) / RATE_WINDOW_MS : 0;
}

async function sampleNewest(
  catalog: Catalog,
  topic: Topic,
): Promise<{ counts: number[]; hotKeys: [string, number][]; keyedCount: number }> {
  const sketch = new HeavyKeys(SKETCH_COUNTERS);
  const counts: number[] = [];
  let keyedCount = 0;
  for await (const entries of catalog.newest(topic.id, SAMPLED_MAX)) {
    for (const { queueId, key } of entries) {
      counts[queueId] = (counts[queueId] ?? 0) + 1;
      if (key === undefined) continue;
      sketch.add(key);
      keyedCount++;
    }
    await yieldToEventLoop();
  }
  return { counts, hotKeys: sketch.heaviest(HOT_KEYS_MAX), keyedCount };
}

async function worstLags(
  { state: { groups }, store }: LoadSources,
  topic: Topic,
  access: Access,
): Promise<{ lags: number[]; slowest: Symptoms['slowest'] }> {
  const lags: number[] = [];
  let slowest: Symptoms['slowest'];
  for (const subscription of groups.ofTopic(topic.name)) {
    if (!subscription.terms.holdsLog) continue;
    const hasStockMembers = groups.get(subscription.group).stockMembers.size > 0;
    const group = { subscription, hasStockMembers, isHidden: !access.canSee('group', subscription.group) };
    for (const [queueId, lag] of (await orderingOf(subscription, store).lags()).entries()) {
      lags[queueId] = Math.max(lag, lags[queueId] ?? 0);
      if (lag > (slowest?.lag ?? 0)) slowest = { ...group, lag };
    }
  }
  return { lags, slowest };
}
