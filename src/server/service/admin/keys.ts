import * as z from 'zod';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Lane } from '../../../core/lanes/lane.ts';
import type { LaneId } from '../../../model/consuming.ts';
import type { KeyExplanation, LaneSummary, Wire } from '../../../model/descriptions.ts';
import { OrderMqError } from '../../../model/errors.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { IDLE, type LaneStatus, statusInQueue, statusOfLane } from '../../shard/lane-status.ts';
import { endOffset } from '../../shard/queue-offsets.ts';
import type { Shard } from '../../shard/shard.ts';
import {
  firstAndCountOf,
  firstOf,
  headOfLane,
  type Pages,
  waitingInLane,
  waitingInQueue,
} from '../../shard/unfinished.ts';
import { RequestContext } from '../context.ts';
import { define } from '../definition.ts';
import { recallMembers } from '../pull/client-offset.ts';
import { needs } from '../rights.ts';
import { laneId, listLimit, natural, subscriptionRef } from '../schemas.ts';
import { summarize } from './message-summary.ts';

const laneRef = subscriptionRef.extend({ lane: laneId });

/** Under `ordering: 'queue'`, a queue id stands for the whole queue, keyed messages included. */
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
      const { first, count } = await firstAndCountOf(waitingIn(context.shard, target));
      return explain(context, target, first, count);
    },
  }),

  listKeys: define({
    schema: subscriptionRef.extend({ limit: listLimit }),
    rights: needs({ topic: 'read', group: 'read' }),
    async run({ group, topic, limit }, context): Promise<{ lanes: Wire<LaneSummary>[] }> {
      const subscription = context.shard.state.groups.getSubscription(group, topic);
      const list = subscription.ordering === 'key' ? listLanes : listQueues;
      return { lanes: await list(context, subscription, limit) };
    },
  }),

  /** `retried` is false if the lane was neither parked nor backing off. */
  retryKey: define({
    schema: laneRef.strict(),
    rights: needs({ topic: 'read', group: 'admin' }),
    async run(request, { shard }): Promise<{ retried: boolean }> {
      const target = targetOf(shard, request);
      const { subscription, id } = target;
      if (subscription.ordering === 'key') return { retried: subscription.lanes.retry(id) };
      const head = await firstOf(waitingIn(shard, target));
      const isFailing = head && (await statusOf(shard, target, head)).failure;
      return {
        retried: !!isFailing && !subscription.isDeleted && subscription.queueFailures.retry(head.queueId),
      };
    },
  }),

  /** `skipped` is false if the head is not at `position`. `CONFLICT` (retryable) while a handler has it. */
  skipKey: define({
    schema: laneRef.strict().extend({ position: natural }),
    rights: needs({ topic: 'read', group: 'admin' }),
    async run(request, { shard }): Promise<{ skipped: boolean }> {
      const target = targetOf(shard, request);
      const { subscription } = target;
      const { generation, ordering } = subscription;
      const head = await firstOf(waitingIn(shard, target));
      if (head?.position !== request.position) return { skipped: false };
      const { state, holder, failure, reason, isBehindAnother } = await statusOf(shard, target, head);

      const hasChanged =
        subscription.isDeleted ||
        subscription.generation !== generation ||
        subscription.ordering !== ordering;
      if (hasChanged || subscription.isFinished(head)) return { skipped: false };
      // A stock consumer reports no failure, and starts nothing in a queue while its listener still runs there.
      const mayBeStock = ordering === 'queue' && !subscription.members.has(holder ?? '');
      if (isBehindAnother || (state === 'running' && !failure && !mayBeStock)) {
        throw new OrderMqError('CONFLICT', `The message cannot be skipped now. ${reason}`, {
          retryable: !isBehindAnother,
        });
      }
      subscription.pass(head, 'skipped');
      if (mayBeStock) {
        subscription.moves.begin([head.queueId]);
        recallMembers(shard, subscription);
      }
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
  if (typeof lane === 'number') topic.checkQueue(lane);
  return { subscription: state.groups.getSubscription(group, topicName), id: topic.record.global ? 0 : lane };
}

function waitingIn(shard: Shard, { subscription, id }: Target): Pages {
  const isQueue = subscription.ordering === 'queue' && typeof id === 'number';
  return isQueue ? waitingInQueue(shard, subscription, id) : waitingInLane(shard, subscription, id);
}

async function statusOf(shard: Shard, { subscription, id }: Target, head: IndexEntry): Promise<LaneStatus> {
  if (subscription.ordering === 'key') return statusOfLane(subscription, id, head);
  const queueHead = await firstOf(waitingInQueue(shard, subscription, head.queueId));
  return statusInQueue(subscription, head, queueHead ?? head);
}

async function explain(
  context: RequestContext,
  target: Target,
  head: IndexEntry | undefined,
  count: number,
): Promise<Wire<KeyExplanation>> {
  const { shard } = context;
  const { subscription, id } = target;
  const { topicName, topic, ordering } = subscription;
  const { state, reason, holder, failure } = head ? await statusOf(shard, target, head) : IDLE;
  const isByQueue = ordering === 'queue';
  const queueId = typeof id === 'number' ? id : isByQueue ? head?.queueId : undefined;
  return {
    key: typeof id === 'string' ? id : isByQueue && !topic?.record.global ? head?.key : undefined,
    queue: queueId === undefined ? undefined : { topic: topicName, brokerName: shard.name, queueId },
    state,
    reason,
    head: head && (await summarize(context, topicName, head)).summary,
    waiting: Math.max(0, count - 1),
    holder,
    attempts: failure?.attempts ?? 0,
    lastError: failure?.error,
    nextTryAt:
      state === 'failing' && failure?.state === 'failing'
        ? Math.max(failure.nextTryAtMs, shard.clock.wallMs())
        : undefined,
  };
}

const urgencyOf = (failure: Lane['failure']): number => (failure ? (failure.state === 'parked' ? 2 : 1) : 0);

/** The parked first, then the failing, and among equals the oldest. */
async function listLanes(
  context: RequestContext,
  subscription: Subscription,
  limit: number,
): Promise<Wire<KeyExplanation>[]> {
  const lanes = [...subscription.lanes.table]
    .filter(({ head }) => head !== Infinity)
    .sort((a, b) => urgencyOf(b.failure) - urgencyOf(a.failure) || a.from - b.from)
    .slice(0, limit);
  const listed: Wire<KeyExplanation>[] = [];
  for (const { id, count } of lanes) {
    const head = await headOfLane(context.shard, subscription, id);
    if (head) listed.push(await explain(context, { subscription, id }, head, count));
  }
  return listed;
}

async function listQueues(
  context: RequestContext,
  subscription: Subscription,
  limit: number,
): Promise<Wire<KeyExplanation>[]> {
  const { shard } = context;
  const { topic, queueFailures } = subscription;
  const heads: IndexEntry[] = [];
  for (const queueId of topic?.queueIds ?? []) {
    const head = await firstOf(waitingInQueue(shard, subscription, queueId));
    if (head) heads.push(head);
  }
  const urgency = ({ queueId }: IndexEntry): number => urgencyOf(queueFailures.on(queueId));
  const listed: Wire<KeyExplanation>[] = [];
  for (const head of heads
    .sort((a, b) => urgency(b) - urgency(a) || a.position - b.position)
    .slice(0, limit)) {
    const count = endOffset(shard, topic!, head.queueId) - head.offset;
    listed.push(await explain(context, { subscription, id: head.queueId }, head, count));
  }
  return listed;
}
