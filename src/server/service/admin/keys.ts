import type * as z from 'zod';
import type { Subscription } from '../../../core/groups/subscription.ts';
import { type LaneId, lonePositionOf } from '../../../model/consuming.ts';
import type { KeyExplanation, LaneSummary, StuckMessage, Wire } from '../../../model/descriptions.ts';
import { OrderMqError } from '../../../model/errors.ts';
import { reasonOf } from '../../../model/lane-cause.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { refusal } from '../../../model/refusals.ts';
import {
  type LaneStatus,
  statusOfIdle,
  statusOfStuck,
  underPermission,
} from '../../shard/ordering/lane-status.ts';
import type { Stuck } from '../../shard/ordering/stuck-queues.ts';
import type { Shard } from '../../shard/shard.ts';
import { firstAndCountOf, firstOf } from '../../shard/unfinished.ts';
import type { RequestContext } from '../context.ts';
import { define } from '../definition.ts';
import { recallMembers } from '../pull/client-offset.ts';
import { needs } from '../rights.ts';
import { laneId, listLimit, natural, subscriptionRef } from '../schemas.ts';
import { summarize } from './message-summary.ts';
import { nameStuck } from './stuck.ts';

const laneRef = subscriptionRef.extend({ lane: laneId });

interface Target {
  readonly subscription: Subscription;
  readonly id: LaneId;
}

export const KEY_OPERATIONS = {
  explainKey: define({
    schema: laneRef,
    rights: needs({ topic: 'read', group: 'read' }),
    async run(request, context): Promise<Wire<KeyExplanation>> {
      const target = targetOf(context.shard, request);
      const waiting = context.shard.orderingOf(target.subscription).waitingIn(target.id);
      const { first, count } = await firstAndCountOf(waiting);
      const stuckQueues = await stuckQueuesOf(context.shard, target.subscription);
      return explain(context, target, first, count, stuckQueues);
    },
  }),

  listKeys: define({
    schema: subscriptionRef.extend({ limit: listLimit }),
    rights: needs({ topic: 'read', group: 'read' }),
    async run({ group, topic, limit }, context): Promise<{ lanes: Wire<LaneSummary>[] }> {
      const subscription = context.shard.state.groups.getSubscription(group, topic);
      const lanes: Wire<LaneSummary>[] = [];
      const stuckQueues = await stuckQueuesOf(context.shard, subscription);
      const stuckIds = new Set([...stuckQueues.keys(), ...context.shard.stuckLanes.of(subscription).keys()]);
      const unfinished = context.shard.orderingOf(subscription).list(limit, stuckIds);
      for await (const { id, head, count } of unfinished)
        lanes.push(await explain(context, { subscription, id }, head, count, stuckQueues));
      return { lanes };
    },
  }),

  /** `retried` is false if the lane was neither parked nor backing off. */
  retryKey: define({
    schema: laneRef.strict(),
    rights: needs({ topic: 'read', group: 'admin' }),
    async run(request, { shard }): Promise<{ retried: boolean }> {
      const { subscription, id } = targetOf(shard, request);
      return { retried: await shard.orderingOf(subscription).retry(id) };
    },
  }),

  /** `skipped` is false if the head is not at `position`. `CONFLICT` (retryable) while a handler has it. */
  skipKey: define({
    schema: laneRef.strict().extend({ position: natural }),
    rights: needs({ topic: 'read', group: 'admin' }),
    async run(request, { shard }): Promise<{ skipped: boolean }> {
      const { subscription, id } = targetOf(shard, request);
      const { generation, ordering: orderedBy } = subscription;
      const ordering = shard.orderingOf(subscription);
      const head = await firstOf(ordering.waitingIn(id));
      if (head?.position !== request.position) return { skipped: false };
      const status = await ordering.statusOf(id, head);

      const hasChanged =
        subscription.isDeleted ||
        subscription.generation !== generation ||
        subscription.ordering !== orderedBy;
      if (hasChanged || subscription.isFinished(head)) return { skipped: false };
      if (status.isBehindAnother || ordering.mustAwaitHandler(status)) {
        throw refusal({ code: 'CANNOT_SKIP', cause: status.cause }, { retryable: !status.isBehindAnother });
      }
      if (ordering.skip(head, status).needsRecall) recallMembers(shard, subscription);
      shard.logger.warn(
        { group: request.group, topic: request.topic, position: head.position },
        'An operator skipped a message',
      );
      return { skipped: true };
    },
  }),
};

function targetOf({ state }: Shard, { group, topic: topicName, lane }: z.output<typeof laneRef>): Target {
  const topic = state.topics.get(topicName);
  const isLone = lonePositionOf(lane) !== undefined;
  if (isLone && topic.record.global)
    throw new OrderMqError('INVALID_ARGUMENT', 'A global topic is one lane, and has no unordered message');
  if (typeof lane === 'number' && !isLone) topic.checkQueue(lane);
  return { subscription: state.groups.getSubscription(group, topicName), id: topic.record.global ? 0 : lane };
}

async function stuckQueuesOf(shard: Shard, subscription: Subscription): Promise<Map<number, Stuck>> {
  return new Map((await shard.stuckQueues.of(subscription)).map((stuck) => [stuck.head.queueId, stuck]));
}

async function statusOf(
  context: RequestContext,
  { subscription, id }: Target,
  head: IndexEntry,
  stuckQueue: Stuck | undefined,
): Promise<LaneStatus & { stuck?: StuckMessage }> {
  const found = stuckQueue ?? context.shard.stuckLanes.at(subscription, id, head);
  // It may have moved on between the two readings.
  if (!found || subscription.isFinished(head) || subscription.isFinished(found.head))
    return underPermission(subscription, await context.shard.orderingOf(subscription).statusOf(id, head));
  const stuck = await nameStuck(context, found);
  return { ...statusOfStuck(subscription, id, head, found, stuck.id), stuck };
}

async function explain(
  context: RequestContext,
  { subscription, id }: Target,
  head: IndexEntry | undefined,
  count: number,
  stuckQueues: ReadonlyMap<number, Stuck>,
): Promise<Wire<KeyExplanation>> {
  const { shard } = context;
  const { topicName } = subscription;
  const ordering = shard.orderingOf(subscription);
  const { state, cause, holder, failure, stuck } = head
    ? await statusOf(context, { subscription, id }, head, stuckQueues.get(head.queueId))
    : { ...statusOfIdle(subscription, id), stuck: undefined };
  const { key, queueId } = ordering.labelOf(id, head);
  const position = lonePositionOf(id);
  return {
    key,
    queue: queueId === undefined ? undefined : { topic: topicName, brokerName: shard.name, queueId },
    unordered: position === undefined ? undefined : { brokerName: shard.name, position },
    state,
    cause,
    reason: reasonOf(cause),
    head: head && (await summarize(context, topicName, head)).summary,
    waiting: Math.max(0, count - 1),
    holder,
    stuck,
    attempts: failure?.attempts ?? 0,
    lastError: failure?.error || undefined,
    nextTryAt:
      failure &&
      (state === 'failing'
        ? failure.state === 'failing'
        : state === 'waiting' && failure.state === 'postponed')
        ? Math.max(failure.nextTryAtMs, shard.clock.wallMs())
        : undefined,
  };
}
