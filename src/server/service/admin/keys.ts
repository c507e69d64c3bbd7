import * as z from 'zod';
import type { Subscription } from '../../../core/groups/subscription.ts';
import { type LaneId, lonePositionOf } from '../../../model/consuming.ts';
import type { KeyExplanation, LaneSummary, StuckMessage, Wire } from '../../../model/descriptions.ts';
import { OrderMqError } from '../../../model/errors.ts';
import { reasonOf } from '../../../model/lane-cause.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { refusal } from '../../../model/refusals.ts';
import type { LaneRank } from '../../shard/ordering/group-ordering.ts';
import {
  type LaneStatus,
  statusOfIdle,
  statusOfStuck,
  underPermission,
} from '../../shard/ordering/lane-status.ts';
import type { Stuck } from '../../shard/ordering/stuck-queues.ts';
import { readRecord } from '../../shard/read-records.ts';
import type { Shard } from '../../shard/shard.ts';
import { firstAndCountOf, firstOf, type Pages } from '../../shard/unfinished.ts';
import type { RequestContext } from '../context.ts';
import { define } from '../definition.ts';
import { recallMembers } from '../pull/client-offset.ts';
import { needs } from '../rights.ts';
import { errorIncludes, laneId, listLimit, natural, subscriptionRef } from '../schemas.ts';
import { summarize } from './message-summary.ts';
import { nameStuck } from './stuck.ts';

const laneRef = subscriptionRef.extend({ lane: laneId });

interface Target {
  readonly subscription: Subscription;
  readonly id: LaneId;
  /** On a global topic, whose one lane has every key: the key that was asked about. */
  readonly key?: string | undefined;
}

const skipRequest = laneRef.strict().extend({ position: natural });
const skipRights = needs({ topic: 'read', group: 'admin' });

export const KEY_OPERATIONS = {
  explainKey: define({
    schema: laneRef,
    rights: needs({ topic: 'read', group: 'read' }),
    async run(request, context): Promise<Wire<KeyExplanation>> {
      const target = targetOf(context.shard, request);
      const waiting = waitingIn(context.shard, target);
      const { first, count } = await firstAndCountOf(waiting);
      const stuckQueues = await stuckQueuesOf(context.shard, target.subscription);
      return explain(context, target, first, count, stuckQueues);
    },
  }),

  /** `ranks` go with the lanes. `next` is where to go on behind them all, if there are more. */
  listKeys: define({
    schema: subscriptionRef.extend({
      limit: listLimit,
      errorIncludes,
      after: z.tuple([natural, natural, z.string()]).optional(),
    }),
    rights: needs({ topic: 'read', group: 'read' }),
    async run({ group, topic, limit, errorIncludes, after }, context) {
      const subscription = context.shard.state.groups.getSubscription(group, topic);
      const page: { lanes: Wire<LaneSummary>[]; ranks?: LaneRank[]; next?: LaneRank | undefined } = {
        lanes: [],
        ranks: [],
      };
      const stuckQueues = await stuckQueuesOf(context.shard, subscription);
      const stuckIds = new Set([...stuckQueues.keys(), ...context.shard.stuckLanes.of(subscription).keys()]);
      const query = { limit: limit + 1, stuckIds, errorIncludes, after };
      const passed: LaneRank[] = [];
      for await (const { id, rank, head, count } of context.shard.orderingOf(subscription).list(query)) {
        if (passed.push(rank) > limit) return { ...page, next: passed[limit - 1] };
        if (!head) continue;
        page.lanes.push(await explain(context, { subscription, id }, head, count, stuckQueues));
        page.ranks!.push(rank);
      }
      return page;
    },
  }),

  /** `retried` is false if the lane was neither parked nor backing off. */
  retryKey: define({
    schema: laneRef.strict(),
    rights: needs({ topic: 'read', group: 'admin' }),
    async run(request, { shard }): Promise<{ retried: boolean }> {
      const target = targetOf(shard, request);
      const ordering = shard.orderingOf(target.subscription);
      if (target.key !== undefined && (await firstOf(ordering.waitingIn(target.id)))?.key !== target.key)
        return { retried: false };
      return { retried: await ordering.retry(target.id) };
    },
  }),

  /** `skipped` is false if the head is not at `position`. `CONFLICT` (retryable) while a handler has it. */
  skipKey: define({
    schema: skipRequest,
    rights: skipRights,
    run: (request, { shard }) => skip(shard, request, { keepsLetter: false }),
  }),

  /** The same, into the dead letters. By a name of its own, so that no broker can take it for a plain skip. */
  deadLetterKey: define({
    schema: skipRequest,
    rights: skipRights,
    run: (request, { shard }) => skip(shard, request, { keepsLetter: true }),
  }),
};

async function skip(
  shard: Shard,
  request: z.output<typeof skipRequest>,
  { keepsLetter }: { keepsLetter: boolean },
): Promise<{ skipped: boolean }> {
  const target = targetOf(shard, request);
  const { subscription, id } = target;
  const { group, generation, ordering: orderedBy } = subscription;
  const ordering = shard.orderingOf(subscription);
  const head = await firstOf(waitingIn(shard, target));
  if (head?.position !== request.position) return { skipped: false };
  const record = keepsLetter ? await readRecord(shard.store, head) : undefined;
  const status = (await statusBehindAnother(shard, target, head)) ?? (await ordering.statusOf(id, head));

  const hasChanged =
    subscription.isDeleted || subscription.generation !== generation || subscription.ordering !== orderedBy;
  if (hasChanged || subscription.isFinished(head)) return { skipped: false };
  if (status.isBehindAnother || ordering.mustAwaitHandler(status))
    throw refusal({ code: 'CANNOT_SKIP', cause: status.cause }, { retryable: !status.isBehindAnother });
  if (record) shard.space.checkRoomForAck(head.sizeBytes);
  const { attempts = 0, error = '' } = status.failure ?? {};
  const [letter] = record
    ? shard.state.deadLetters.add(group, record, attempts, error || 'An operator skipped it')
    : [];
  const how = letter ? { letterPosition: letter.position } : 'skipped';
  if (ordering.skip(head, status, how).needsRecall) recallMembers(shard, subscription);
  shard.logger.warn(
    { group, topic: request.topic, position: head.position, isDeadLetter: keepsLetter },
    'An operator skipped a message',
  );
  return { skipped: true };
}

async function* waitingIn(shard: Shard, { subscription, id, key }: Target): Pages {
  for await (const entries of shard.orderingOf(subscription).waitingIn(id))
    yield key === undefined ? entries : entries.filter((entry) => entry.key === key);
}

/** For a key of a global topic, unless its `head` is the topic's. */
async function statusBehindAnother(
  shard: Shard,
  { subscription, id, key }: Target,
  head: IndexEntry,
): Promise<LaneStatus | undefined> {
  if (key === undefined) return undefined;
  const ordering = shard.orderingOf(subscription);
  const first = await firstOf(ordering.waitingIn(id));
  if (!first || first.position >= head.position) return undefined;
  const { failure } = await ordering.statusOf(id, first);
  const setback = failure && (failure.state === 'postponed' ? 'postponed' : 'failed');
  return {
    state: failure ? 'blocked' : 'waiting',
    isBehindAnother: true,
    cause: { code: 'BEHIND_ANOTHER', queueId: first.queueId, key: first.key, setback, isGlobal: true },
  };
}

function targetOf({ state }: Shard, { group, topic: topicName, lane }: z.output<typeof laneRef>): Target {
  const topic = state.topics.get(topicName);
  const isLone = lonePositionOf(lane) !== undefined;
  if (isLone && topic.record.global)
    throw new OrderMqError('INVALID_ARGUMENT', 'A global topic is one lane, and has no unordered message');
  if (typeof lane === 'number' && !isLone) topic.checkQueue(lane);
  const subscription = state.groups.getSubscription(group, topicName);
  if (!topic.record.global) return { subscription, id: lane };
  return { subscription, id: 0, key: typeof lane === 'string' ? lane : undefined };
}

async function stuckQueuesOf(shard: Shard, subscription: Subscription): Promise<Map<number, Stuck>> {
  return new Map((await shard.stuckQueues.of(subscription)).map((stuck) => [stuck.head.queueId, stuck]));
}

async function statusOf(
  context: RequestContext,
  target: Target,
  head: IndexEntry,
  stuckQueue: Stuck | undefined,
): Promise<LaneStatus & { stuck?: StuckMessage }> {
  const { subscription, id } = target;
  const behind = stuckQueue ? undefined : await statusBehindAnother(context.shard, target, head);
  if (behind) return behind;
  const found = stuckQueue ?? context.shard.stuckLanes.at(subscription, id, head);
  // It may have moved on between the two readings.
  if (!found || subscription.isFinished(head) || subscription.isFinished(found.head))
    return underPermission(subscription, await context.shard.orderingOf(subscription).statusOf(id, head));
  const stuck = await nameStuck(context, found);
  return { ...statusOfStuck(subscription, id, head, found, stuck.id), stuck };
}

async function explain(
  context: RequestContext,
  target: Target,
  head: IndexEntry | undefined,
  count: number,
  stuckQueues: ReadonlyMap<number, Stuck>,
): Promise<Wire<KeyExplanation>> {
  const { shard } = context;
  const { subscription, id } = target;
  const { topicName } = subscription;
  const ordering = shard.orderingOf(subscription);
  const { state, cause, holder, failure, stuck } = head
    ? await statusOf(context, target, head, stuckQueues.get(head.queueId))
    : { ...statusOfIdle(subscription, id), stuck: undefined };
  const { key, queueId } = ordering.labelOf(id, head);
  const position = lonePositionOf(id);
  return {
    key: target.key ?? key,
    queue: queueId === undefined ? undefined : { topic: topicName, brokerName: shard.name, queueId },
    unordered: position === undefined ? undefined : { brokerName: shard.name, position },
    state,
    cause,
    reason: reasonOf(cause),
    head: head && (await summarize(context, topicName, head)).summary,
    waiting: Math.max(0, count - 1),
    holder,
    stuck,
    behind: cause.code === 'BEHIND_ANOTHER' || cause.code === 'BEHIND_STUCK' ? { key: cause.key } : undefined,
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
