import type { Subscription } from '../../core/groups/subscription.ts';
import { type Gate, markOf } from '../../core/topics/gates.ts';
import type { Topic } from '../../core/topics/topic.ts';
import type { ResizeDescription } from '../../model/descriptions.ts';
import type { Shard } from './shard.ts';

/** Nothing once the last resize has settled and every group has passed its gates. */
export function describeResize({ state }: Shard, topic: Topic): ResizeDescription | undefined {
  const { funnel, gates } = topic.record;
  const lastGate = gates.at(-1);
  if (!lastGate) return undefined;
  const waitingFor = [...state.groups.ofTopic(topic.name)]
    .map((subscription) => ({
      group: subscription.group,
      queueIds: lateQueues(topic, subscription, lastGate),
    }))
    .filter(({ queueIds }) => queueIds.length > 0);
  if (!funnel && waitingFor.length === 0) return undefined;
  return {
    phase: funnel ? 'funnel' : 'gate',
    fromQueues: lastGate.fromQueueCount,
    toQueues: topic.queueCount,
    funnelQueues: funnel?.modulus,
    settlesInMs: funnel && Math.ceil(state.resizer.settlesInMs(topic)),
    waitingFor,
  };
}

/** The queues in which a group that gates hold has unfinished messages from before the gate. */
function lateQueues(topic: Topic, { terms, lanes, floorOf }: Subscription, gate: Gate): number[] {
  if (!terms.holdsLog) return [];
  const late = topic.queueIds.filter((queueId) => floorOf(queueId) < markOf(gate, queueId));
  if (terms.ordering === 'queue') return late;
  return topic.hasKeyless ? late.filter((queueId) => !lanes.hasFinishedKeylessUpTo(gate, queueId)) : [];
}
