import type { TopicLoad } from '../../model/descriptions.ts';
import { quote } from '../../model/errors.ts';
import type { Subscription } from '../groups/subscription.ts';
import { type Topic, Traffic } from './topic.ts';

/** A smaller lag is the ordinary state of a busy group. */
const LAG_MIN = 100;
const SKEW_MIN = 2;
const SAMPLED_MIN = 100;
const DOMINANT_SHARE = 0.5;

export interface Symptoms extends Omit<TopicLoad, 'remedy' | 'advice'> {
  /** The share of the sampled messages that have a key. */
  readonly keyedShare: number;
  /** The group that is furthest behind in any one queue. `isHidden`: the asker may not learn its name. */
  readonly slowest:
    { subscription: Subscription; lag: number; hasStockMembers: boolean; isHidden: boolean } | undefined;
}

/** Tells which remedy fits a topic's load. */
export function adviceFor(topic: Topic, symptoms: Symptoms): Pick<TopicLoad, 'remedy' | 'advice'> {
  const { sampled, skew, hotKeys, keyedShare } = symptoms;
  const slowest = symptoms.slowest && symptoms.slowest.lag >= LAG_MIN ? symptoms.slowest : undefined;
  const [hottest] = hotKeys;
  const isOneKey = sampled >= SAMPLED_MIN && hottest !== undefined && hottest.share >= DOMINANT_SHARE;
  const isSkewed = sampled >= SAMPLED_MIN && skew >= SKEW_MIN;

  if (topic.record.global && slowest) {
    return { remedy: 'neither', advice: 'A global topic is one lane. Only a faster handler helps.' };
  }
  if (isOneKey && !topic.record.global) {
    const load = `The key ${quote(hottest.key)} is ${Math.round(100 * hottest.share)}% of the load`;
    const advice = `${load}, and one key is handled one message at a time. Use finer keys, or a faster handler.`;
    return { remedy: 'neither', advice };
  }
  if (!slowest && !isSkewed)
    return { remedy: 'none', advice: 'No queue is hot, and no group is far behind.' };

  const isKeyed = keyedShare >= DOMINANT_SHARE;
  const group =
    slowest &&
    (slowest.isHidden
      ? 'A group that this account may not see'
      : `The group ${quote(slowest.subscription.group)}`);
  if (isKeyed && slowest?.subscription.ordering !== 'queue') {
    const advice = group
      ? `${group} already orders by key, so more queues would not help it. Give it more members or concurrency.`
      : 'The queues are uneven, but no group is far behind.';
    return { remedy: 'none', advice };
  }
  const mayBeStock =
    slowest?.hasStockMembers || (slowest?.subscription.members.size === 0 && topic.has(Traffic.stockClient));
  if (isKeyed && !mayBeStock) {
    return {
      remedy: 'order-by-key',
      advice: `${group} handles one message per queue at a time. With ordering: 'key' it would handle one per key.`,
    };
  }
  const problem = group
    ? `${group} is behind, and handles one message per queue at a time`
    : 'One queue takes much of the load';
  return { remedy: 'split', advice: `${problem}. Resize the topic to ${2 * topic.queueCount} queues.` };
}
