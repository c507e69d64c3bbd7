// Our own members under `ordering: 'queue'`: their locks, commits and failures. Their messages come by pulls.
import * as z from 'zod';
import type { Member } from '../../core/groups/member.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { MemberRef, QueueCommit, QueueGrant } from '../../model/consuming.ts';
import { LIMITS } from '../../model/limits.ts';
import type { IndexEntry } from '../../model/log.ts';
import { judgeFirst } from '../shard/page-reader.ts';
import type { RequestContext } from './context.ts';
import { formerSubscriptionOf, type Heard, memberOf } from './members.ts';
import { define } from './definition.ts';
import { groupMember } from './rights.ts';
import { errorText, memberRef, natural, positive, setback } from './schemas.ts';

const queueReport = z.object({ queueId: natural, epoch: natural, offset: natural });
const perQueue = <Item extends z.ZodType>(item: Item): z.ZodArray<Item> =>
  z.array(item).max(LIMITS.queuesPerTopic);

export const QUEUE_OPERATIONS = {
  /**
   * Takes or renews these locks, and renews the membership, for `leaseMs`. Locks that another holds are
   * left out of the answer. `members` are all that share the topic's queues, stock clients included.
   * A member that `isClosing` is no longer among them. `handling`: the queues in which a handler runs.
   * `overruns`: why a queue's running handler is late.
   */
  lockQueues: define({
    schema: memberRef.extend({
      queueIds: perQueue(natural),
      isClosing: z.boolean().optional(),
      handling: perQueue(natural).optional(),
      overruns: perQueue(z.tuple([natural, errorText])).optional(),
    }),
    rights: groupMember,
    run(request, context): { grants: QueueGrant[]; members: string[] } & Heard {
      const { subscription, member } = memberOf(request, 'queue', context);
      if (request.isClosing) subscription.roster.noteClosing(member);
      member.overruns = new Map(request.overruns);
      member.handling = new Set(request.handling ?? member.overruns.keys());
      const locks = request.queueIds
        .filter((queueId) => subscription.topic?.hasQueue(queueId))
        .flatMap((queueId) => subscription.locks.acquire(member.id, queueId, member.leaseMs) ?? []);
      return {
        grants: locks.map((lock) => subscription.queueFailures.grantOf(lock)),
        members: context.shard.state.groups.get(request.group).queueSharers(request.topic),
        logPosition: subscription.logPosition,
      };
    },
  }),

  /** `release` frees the lock even if the epoch is old. The answer has the named locks that are still held. */
  commitQueues: define({
    schema: memberRef.extend({ commits: perQueue(queueReport.extend({ release: z.boolean().optional() })) }),
    rights: groupMember,
    run(request, context): { grants: QueueGrant[] } & Heard {
      formerSubscriptionOf(request, 'queue', context)?.lateCommits.settle(request.member, request.commits);
      const { subscription, member } = memberOf(request, 'queue', context);
      for (const { queueId, epoch, offset, release } of request.commits) {
        commitAsHolder(subscription, member, { queueId, epoch, offset });
        if (release) subscription.locks.release(member.id, queueId);
      }
      const held = request.commits.flatMap(
        ({ queueId }) => subscription.locks.heldBy(member.id, queueId) ?? [],
      );
      const grants = held.map((lock) => subscription.queueFailures.grantOf(lock));
      return { grants, logPosition: subscription.logPosition };
    },
  }),

  /** Commits up to `offset`, and notes the setback of that attempt. No grant: the lock is lost. */
  failQueue: define({
    schema: memberRef.extend({ ...queueReport.shape, ...setback.shape, attempt: positive }),
    rights: groupMember,
    async run(request, context): Promise<{ grant?: QueueGrant | undefined } & Heard> {
      const { subscription: before } = memberOf(request, 'queue', context);
      const doubtful = await entryIfDoubtful(request, context);
      const demand = { needsProperties: () => before.filter.needsProperties };
      return judgeFirst(context.shard.store, doubtful ? [doubtful] : [], demand, ([failed]) => {
        const { subscription, member } = memberOf(request, 'queue', context);
        const { queueId, attempt } = request;
        if (commitAsHolder(subscription, member, request)) {
          // The group may have stopped wanting that message, and the next must not inherit its failure.
          if (failed && !subscription.wants(failed)) subscription.pass(failed, 'filtered');
          else subscription.queueFailures.fail(member, queueId, attempt, request);
        }
        const lock = subscription.locks.heldBy(member.id, queueId);
        return {
          grant: lock && subscription.queueFailures.grantOf(lock),
          logPosition: subscription.logPosition,
        };
      });
    },
  }),
};

/** False if the report is stale: from an earlier grant, or overtaken by a later one of the same. */
function commitAsHolder(
  subscription: Subscription,
  member: Member,
  { queueId, epoch, offset }: QueueCommit,
): boolean {
  const isCurrent =
    subscription.locks.heldBy(member.id, queueId)?.epoch === epoch && offset >= subscription.floorOf(queueId);
  if (isCurrent && subscription.topic!.hasQueue(queueId)) subscription.commitOffset(queueId, offset);
  return isCurrent;
}

/** The message that a member has failed on, unless the group wants all that this member does. */
async function entryIfDoubtful(
  request: MemberRef & QueueCommit,
  context: RequestContext,
): Promise<IndexEntry | undefined> {
  const { subscription, member } = memberOf(request, 'queue', context);
  const { topic, filter } = subscription;
  if (!topic || filter.covers(member.filter)) return undefined;
  const [entry] = await context.shard.store.catalog.scanQueue(topic.id, request.queueId, request.offset, 1);
  return entry?.offset === request.offset ? entry : undefined;
}
