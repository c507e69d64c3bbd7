import type { Logger } from 'pino';
import { markOf } from '../../core/topics/gates.ts';
import type { Topic } from '../../core/topics/topic.ts';
import { type FailureReporter, forEachApart, Job } from './job.ts';
import { endOffset } from './queue-offsets.ts';
import { type LoadSources, measureLoad } from './topic-load.ts';

export interface AutoSplitParts extends LoadSources {
  readonly logger: Logger;
  readonly reportFailureOf: FailureReporter;
}

/** Doubles the queues of topics that have opted in, once a lag that more queues could cure has lasted. */
export function autoSplitJob(parts: AutoSplitParts): Job {
  const { state, clock, logger, reportFailureOf } = parts;
  const laggingSinceMs = new WeakMap<Topic, number>();
  const isWorthSplitting = (topic: Topic): boolean => {
    const { autoSplit, funnel } = topic.record;
    const isCurrent = state.topics.withId(topic.id) !== undefined;
    return (
      isCurrent &&
      !!autoSplit &&
      !funnel &&
      topic.queueCount < autoSplit.maxQueues &&
      curableLag(parts, topic) >= autoSplit.lag
    );
  };

  const consider = async (topic: Topic): Promise<void> => {
    if (!isWorthSplitting(topic)) return void laggingSinceMs.delete(topic);
    const { maxQueues, forMs } = topic.record.autoSplit!;
    if (!laggingSinceMs.has(topic)) laggingSinceMs.set(topic, clock.steadyMs());
    if (clock.steadyMs() - laggingSinceMs.get(topic)! < forMs) return;

    laggingSinceMs.delete(topic);
    const { load } = await measureLoad(parts, topic);
    if (load.remedy === 'neither' || !isWorthSplitting(topic)) return;
    const from = topic.queueCount;
    state.resizer.resize(topic, Math.min(2 * from, maxQueues));
    logger.warn({ topic: topic.name, from, to: topic.queueCount }, 'Splitting a topic that has been lagging');
  };

  return new Job(() => forEachApart(state.topics, consider), reportFailureOf('Splitting a topic'));
}

/**
 * The worst lag of a queue that is being consumed, without failures, since the last resize. A group that is
 * offline, stuck, or still working through what came before that would gain nothing from another.
 */
function curableLag({ state, store }: LoadSources, topic: Topic): number {
  const lastGate = topic.record.gates.at(-1);
  let worst = 0;
  for (const subscription of state.groups.ofTopic(topic.name)) {
    const closedGates = subscription.closedGates();
    for (const { queueId } of subscription.locks) {
      if (closedGates[queueId] || subscription.queueFailures.on(queueId)) continue;
      const from = Math.max(subscription.floorOf(queueId), lastGate ? markOf(lastGate, queueId) : 0);
      worst = Math.max(worst, endOffset(store.catalog, topic, queueId) - from);
    }
  }
  return worst;
}
