// Topics that stock clients expect of a broker, and that have a route before anyone has made them.
import type { TopicShare } from '../../../model/descriptions.ts';
import { CLUSTER_NAME, TRACE_TOPIC } from '../../../model/names.ts';
import type { BrokerNode } from '../../node/node.ts';
import { assumedShare } from '../../service/routes.ts';

const REPLY_SUFFIX = '_REPLY_TOPIC';
/** Nothing is stored in it. The right to write it is the right to reply, on any shard. */
export const REPLY_TOPIC: string = CLUSTER_NAME + REPLY_SUFFIX;

/**
 * What a stock client is told of a message's cluster. It replies to the topic of that name, and must reach the
 * shard that took the request, since the requester may be connected to no other. So each shard has its own name.
 */
export function clusterPropertyOf({ settings }: BrokerNode): string {
  return settings.nats === undefined ? CLUSTER_NAME : `${CLUSTER_NAME}-${settings.shard}`;
}

/** The topic whose rights count for this one. */
export function guardedAs(topic: string): string {
  return topic.startsWith(`${CLUSTER_NAME}-`) && topic.endsWith(REPLY_SUFFIX) ? REPLY_TOPIC : topic;
}

/** Empty for any other topic. */
export function builtInShares({ directory }: BrokerNode, topic: string): TopicShare[] {
  return directory
    .shards()
    .filter(({ name }, at) =>
      topic === TRACE_TOPIC
        ? at === 0
        : topic === REPLY_TOPIC || topic === `${CLUSTER_NAME}-${name}${REPLY_SUFFIX}`,
    )
    .map((shard) => assumedShare(shard, 1));
}
