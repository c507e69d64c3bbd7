import type { QueueCommit, QueueGrant, Setback } from '../../../model/consuming.ts';
import type { MessageRecord } from '../../../model/message.ts';
import type { RequestOf } from '../../../server/service/operations.ts';
import { OrderMqMembership } from '../ordermq-membership.ts';
import type { Membership } from '../session.ts';

export type LockNotes = Pick<RequestOf<'lockQueues'>, 'isClosing' | 'handling' | 'overruns'>;

export interface QueueFailure extends Setback {
  readonly record: MessageRecord;
  readonly epoch: number;
  readonly attempt: number;
}

/**
 * The locks and offsets of one shard, with the meanings that `calls.ts` gives them. Any call may be
 * repeated, and no two calls whose answers are adopted overlap on one queue, so a later answer is the newer.
 */
export interface QueueBroker extends Membership {
  /** How long progress may gather before it is committed. */
  readonly commitDelayMs: number;
  /** A real RocketMQ has no use for `notes`. */
  lock(queueIds: number[], notes: LockNotes): Promise<{ grants: QueueGrant[]; members: string[] }>;
  commit(commits: QueueCommit[]): Promise<QueueGrant[]>;
  fail(failure: QueueFailure): Promise<QueueGrant | undefined>;
  /** The broker has said that a queue goes on from another offset. The next `lock` shows the outcome. */
  move(queueId: number, offset: number): void;
}

/** ordermq keeps attempts, parking and dead letters itself. */
export class OrderMqQueues extends OrderMqMembership implements QueueBroker {
  readonly commitDelayMs = 10;

  lock(queueIds: number[], notes: LockNotes): Promise<{ grants: QueueGrant[]; members: string[] }> {
    return this.call('lockQueues', { queueIds, ...notes });
  }

  async commit(commits: QueueCommit[]): Promise<QueueGrant[]> {
    return (await this.call('commitQueues', { commits })).grants;
  }

  async fail({ record: { queueId, offset }, ...failure }: QueueFailure): Promise<QueueGrant | undefined> {
    return (await this.call('failQueue', { queueId, offset, ...this.fitToBroker(failure) })).grant;
  }

  /** Only its grants move an offset. */
  move(): void {}
}
