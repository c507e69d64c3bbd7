import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Topic } from '../../../core/topics/topic.ts';
import { isRetryTopic } from '../../../model/names.ts';
import type { Shard } from '../../shard/shard.ts';
import type { RequestContext } from '../context.ts';

/** A consumer that reads one queue at offsets that it names. */
export interface QueueReader {
  readonly group: string;
  readonly topic: string;
  readonly queueId: number;
  /** It keeps a position and a cache that the broker must win over. See `ClientOffset`. */
  readonly isStock: boolean;
  /** RocketMQ's name for the client's language. */
  readonly language: string;
  /** Of our own client: how many resets of the group it knows of. */
  readonly generation?: number | undefined;
}

export interface SubscribedQueue {
  readonly topic: Topic;
  readonly subscription: Subscription;
}

/** A group's retry topic is made on first use. */
export function topicWithQueue({ state: { topics } }: Shard, name: string, queueId: number): Topic {
  const topic = isRetryTopic(name) ? topics.ofGroup(name) : topics.get(name);
  topic.checkQueue(queueId);
  return topic;
}

/** Even a look at a queue subscribes the group to its topic. */
export function subscribe(shard: Shard, reader: QueueReader): SubscribedQueue {
  const topic = topicWithQueue(shard, reader.topic, reader.queueId);
  const subscription = shard.state.groups.ensureSubscription(reader.group, topic.name);
  subscription.idleness.noteUse();
  if (reader.isStock) shard.state.formerGroups.settle(subscription);
  return { topic, subscription };
}

/** A stock client carries on after a refused heartbeat, so its other requests are refused too. */
export function checkNotRefused({ shard, client }: RequestContext, group: string): void {
  const refusal = shard.state.groups.find(group)?.refused.get(client);
  if (refusal) throw refusal.error;
}
