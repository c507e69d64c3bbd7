// The hot-spot report. It is read from the index when asked for, so sends pay nothing for it.
import type { Subscription } from '../../core/groups/subscription.ts';
import { diagnose, LAG_MIN, type Laggard } from '../../core/topics/load-advice.ts';
import type { Topic } from '../../core/topics/topic.ts';
import type { TopicLoad } from '../../model/descriptions.ts';
import { adviceOn } from '../../model/load-finding.ts';
import { skewOf } from '../../model/skew.ts';
import { type Access, FULL_ACCESS } from '../security/access.ts';
import { sampleBacklog, sampleRecent } from './load-samples.ts';
import { orderingOf } from './ordering/ordering-of.ts';
import { countBlocked, isConsumed, type LoadSources } from './pace.ts';
import { endOffset } from './queue-offsets.ts';

const RATE_WINDOW_MS = 10_000;

interface Lagging {
  readonly subscription: Subscription;
  /** By queue. */
  readonly lags: readonly number[];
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
  const { state, store, clock } = sources;
  const recent = await sampleRecent(store.catalog, topic, clock.wallMs());
  const groups: Lagging[] = [];
  for (const subscription of state.groups.ofTopic(topic.name))
    if (subscription.terms.holdsLog)
      groups.push({ subscription, lags: await orderingOf(subscription, store).lags() });
  const queues: QueueLoad[] = [];
  for (const queueId of topic.queueIds) {
    queues.push({
      rate: await rateOf(sources, topic, queueId),
      lag: groups.reduce((worst, { lags }) => Math.max(worst, lags[queueId] ?? 0), 0),
      sampled: recent.countsByQueue[queueId] ?? 0,
    });
  }
  const skew = skewOf(queues.slice(0, topic.queueCount));
  const slowest = slowestOf(sources, groups);
  const laggard = slowest && (await examine(sources, topic, slowest, access));
  const advice = adviceOn(diagnose(topic, { recent, skew, laggard }));
  return { queues, load: { sampled: recent.count, skew, hotKeys: [...recent.hotKeys], ...advice } };
}

/** Messages stored a second, lately. */
async function rateOf(
  { store: { catalog }, clock }: LoadSources,
  topic: Topic,
  queueId: number,
): Promise<number> {
  const storedAtMs = clock.wallMs() - RATE_WINDOW_MS;
  const first = await catalog.firstInQueue(topic.id, queueId, { storedAtMs });
  return first ? ((endOffset(catalog, topic, queueId) - first.offset) * 1000) / RATE_WINDOW_MS : 0;
}

/** The furthest behind in any one queue. A group that was left behind long ago must not hide one that runs. */
function slowestOf(sources: LoadSources, groups: readonly Lagging[]): Lagging | undefined {
  const behind = groups
    .filter(({ lags }) => Math.max(...lags) >= LAG_MIN)
    .sort((a, b) => Math.max(...b.lags) - Math.max(...a.lags));
  return behind.find(({ subscription }) => isConsumed(sources, subscription)) ?? behind[0];
}

async function examine(
  sources: LoadSources,
  topic: Topic,
  { subscription, lags }: Lagging,
  access: Access,
): Promise<Laggard> {
  const { group, ordering } = subscription;
  const lag = lags.reduce((sum, queueLag) => sum + queueLag, 0);
  return {
    group: access.canSee('group', group) ? group : undefined,
    ordersByKey: ordering === 'key',
    hasStockMembers: (sources.state.groups.find(group)?.stockMembers.size ?? 0) > 0,
    isConsumed: isConsumed(sources, subscription),
    isBlocked: 2 * (await countBlocked(sources, subscription, lags)) >= lag,
    backlog: await sampleBacklog(sources.store.catalog, topic, subscription),
  };
}
