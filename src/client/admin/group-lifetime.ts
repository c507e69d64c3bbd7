// A group's settings, and its leaving a topic.
import { OrderMqError } from '../../model/errors.ts';
import { checkGroupName, checkTopicName } from '../../model/names.ts';
import { refusal } from '../../model/refusals.ts';
import { toRetryPolicy } from '../consumer/options.ts';
import { checkDurations } from '../options.ts';
import { type AdminOperation, requireOrderMq, unless } from './admin-operation.ts';
import { sum } from './merge.ts';
import type { ConfigureGroupOptions, SubscriptionOptions } from './options.ts';

export async function configureGroup(
  operation: AdminOperation,
  group: string,
  options: ConfigureGroupOptions,
): Promise<void> {
  checkGroupName(group);
  const { expireAfterMs } = options;
  if (options.retry === undefined && expireAfterMs === undefined)
    throw new OrderMqError('INVALID_ARGUMENT', 'configureGroup needs retry, expireAfterMs or both');
  checkDurations({ expireAfterMs });
  const retry = options.retry === undefined ? undefined : toRetryPolicy(options.retry);
  const shards = await operation.shards();
  requireOrderMq(shards, 'configureGroup');
  await operation.callEach(shards, 'configureGroup', { group, retry, expireAfterMs });
}

/** It asks every shard, since a group may have subscribed to a topic that does not exist, and so has no route. */
export async function unsubscribe(
  operation: AdminOperation,
  { group, topic }: SubscriptionOptions,
): Promise<{ skipped: number }> {
  checkGroupName(group);
  checkTopicName(topic);
  const shards = await operation.shards();
  requireOrderMq(shards, 'unsubscribe');
  const parts = await operation.callWherePresent(shards, 'describeGroup', { group }, 'GROUP_NOT_FOUND');
  // Each shard knows only its own members, and one must not forget a place that another refuses to.
  if (parts.some(({ members }) => members.some(({ topics }) => topics.includes(topic))))
    throw refusal({ code: 'HAS_CONSUMERS', group, topic });
  const described = parts.flatMap(({ topics }) => topics.filter((on) => on.topic === topic));
  const leaving = operation.callWherePresent(shards, 'unsubscribe', { group, topic }, 'GROUP_NOT_FOUND');
  // If it was there a moment ago, "not found" answers a retry whose first reply was lost, with its count.
  const answers = described.length > 0 ? await unless('GROUP_NOT_FOUND', leaving) : await leaving;
  return {
    skipped: answers && answers.length >= described.length ? sum(answers, 'skipped') : sum(described, 'lag'),
  };
}
