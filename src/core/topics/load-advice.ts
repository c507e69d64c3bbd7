import { LIMITS } from '../../model/limits.ts';
import type { LoadFinding } from '../../model/load-finding.ts';
import { ownerOf } from '../../model/names.ts';
import type { Topic } from './topic.ts';

/** A smaller lag in a queue is the ordinary state of a busy group. */
export const LAG_MIN = 100;
const SKEW_MIN = 2;
const SAMPLED_MIN = 100;
const DOMINANT_SHARE = 0.5;

/** What some of a topic's messages are made of. */
export interface Sample {
  readonly count: number;
  /** With the unordered, each of which is as if it had a key of its own. */
  readonly keyedCount: number;
  /** Those from before the last resize. */
  readonly formerCount: number;
  readonly countsByQueue: readonly number[];
  /** The heaviest first. */
  readonly hotKeys: readonly { key: string; count: number; share: number }[];
}

/** A group that is behind. */
export interface Laggard {
  /** Absent if the asker may not learn it. */
  readonly group: string | undefined;
  readonly ordersByKey: boolean;
  /** A stock consumer cannot order by key. */
  readonly hasStockMembers: boolean;
  readonly isConsumed: boolean;
  /** Most of its lag is behind messages that have failed or hang. */
  readonly isBlocked: boolean;
  readonly backlog: Sample;
}

export interface Symptoms {
  readonly recent: Sample;
  readonly skew: number;
  readonly laggard: Laggard | undefined;
}

/** Tells what a topic's load calls for. */
export function diagnose(topic: Topic, { recent, skew, laggard }: Symptoms): LoadFinding {
  const hotKey = topic.record.global ? undefined : dominantKeyOf(recent);
  if (hotKey) return { code: 'HOT_KEY', ...hotKey };
  if (topic.record.funnel) return { code: 'RESIZING' };
  if (laggard) return diagnoseLag(topic, laggard);
  if (recent.count < SAMPLED_MIN || skew < SKEW_MIN) return { code: 'HEALTHY' };
  if (isKeyed(topic, recent)) return { code: 'UNEVEN' };
  return obstacleToGrowth(topic) ?? { code: 'HOT_QUEUE', toQueues: doubled(topic) };
}

export function dominantKeyOf({
  count,
  hotKeys: [hottest],
}: Sample): { key: string; share: number } | undefined {
  if (count < SAMPLED_MIN || !hottest || hottest.share < DOMINANT_SHARE) return undefined;
  return { key: hottest.key, share: hottest.share };
}

/** A group is judged by what it has left, which need not be like what is sent now. */
function diagnoseLag(topic: Topic, laggard: Laggard): LoadFinding {
  const { group, backlog } = laggard;
  if (!laggard.isConsumed) return { code: 'GROUP_STOPPED', group };
  if (laggard.isBlocked) return { code: 'GROUP_BLOCKED', group };
  if (topic.record.global) return { code: 'ONE_LANE' };
  const hotKey = dominantKeyOf(backlog);
  if (hotKey) return { code: 'BACKLOG_OF_ONE_KEY', group, ...hotKey };
  if (isKeyed(topic, backlog)) {
    if (laggard.ordersByKey) return { code: 'NEEDS_CONSUMERS', group };
    if (!laggard.hasStockMembers) return { code: 'NEEDS_KEY_ORDERING', group };
  }
  // What came since waits at the gate for it.
  if (backlog.formerCount > 0) return { code: 'BACKLOG_BEFORE_RESIZE', group };
  return obstacleToGrowth(topic) ?? { code: 'NEEDS_QUEUES', group, toQueues: doubled(topic) };
}

function isKeyed(topic: Topic, { count, keyedCount }: Sample): boolean {
  return count === 0 ? !topic.hasKeyless : keyedCount / count >= DOMINANT_SHARE;
}

function obstacleToGrowth({ name, queueCount }: Topic): LoadFinding | undefined {
  if (ownerOf(name) !== undefined) return { code: 'CANNOT_GROW', obstacle: 'group-topic' };
  return queueCount < LIMITS.queuesPerTopic ? undefined : { code: 'CANNOT_GROW', obstacle: 'limit' };
}

function doubled({ queueCount }: Topic): number {
  return Math.min(2 * queueCount, LIMITS.queuesPerTopic);
}
