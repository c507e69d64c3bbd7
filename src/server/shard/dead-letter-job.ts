import { type Failure, parkedFor, reprieved } from '../../core/groups/failure.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import { hasCode, OrderMqError } from '../../model/errors.ts';
import type { IndexEntry } from '../../model/log.ts';
import { forEachApart, Job } from './job.ts';
import type { Shard } from './shard.ts';
import { firstOf, headOfLane, waitingInQueue } from './unfinished.ts';

/** A condemned message, and how to tell after a wait that it still is. */
interface Condemned {
  readonly failure: Failure;
  current(): Failure | undefined;
  head(): Promise<IndexEntry | undefined>;
  replace(failure: Failure | undefined): void;
}

/** How long a message waits for disk space, and then again until its extra attempt. */
const PATIENCE_MS = 3000;

/** Moves messages that have used up their attempts to the dead letters. The copy and the ack share a batch. */
export class DeadLetterJob {
  readonly job: Job;
  readonly #shard: Shard;
  readonly #pending = new Set<Subscription>();
  readonly #lackingRoomSinceMs = new WeakMap<Subscription, number>();

  constructor(shard: Shard) {
    this.#shard = shard;
    this.job = new Job(() => this.#run(), shard.reportFailureOf('Dead-lettering'));
  }

  consider(subscription: Subscription): void {
    this.#pending.add(subscription);
    this.job.wake();
  }

  #run(): Promise<void> {
    return forEachApart(this.#pending, async (subscription) => {
      for (let next = this.#nextIn(subscription); next; next = this.#nextIn(subscription)) {
        if (this.job.isStopped || !(await this.#move(subscription, next))) return;
      }
      this.#pending.delete(subscription);
      this.#lackingRoomSinceMs.delete(subscription);
    });
  }

  #nextIn(subscription: Subscription): Condemned | undefined {
    const { lanes, queueFailures, isDeleted } = subscription;
    if (isDeleted) return undefined;
    const [lane] = lanes.scheduler.condemned;
    if (lane) {
      return {
        failure: lane.failure!,
        current: () => lane.failure,
        head: () => headOfLane(this.#shard, subscription, lane.id),
        replace: (failure) => lanes.replaceFailure(lane, failure),
      };
    }
    const [queueId] = queueFailures.queueIds('condemned');
    if (queueId === undefined) return undefined;
    return {
      failure: queueFailures.on(queueId)!,
      current: () => queueFailures.on(queueId),
      head: () => firstOf(waitingInQueue(this.#shard, subscription, queueId)),
      replace: (failure) => queueFailures.set(queueId, failure),
    };
  }

  /** False if it must wait for disk space. */
  async #move(subscription: Subscription, condemned: Condemned): Promise<boolean> {
    const { failure } = condemned;
    const isCurrent = (): boolean => !subscription.isDeleted && condemned.current() === failure;
    try {
      const head = await condemned.head();
      this.#shard.space.checkRoomForAck(head?.sizeBytes);
      const record = head && (await this.#shard.readRecord(head));
      if (!isCurrent()) return true;
      if (head && record) {
        this.#shard.state.deadLetters.add(subscription.group, record, failure.attempts, failure.error);
        subscription.pass(head, 'deadLettered');
      } else {
        condemned.replace(undefined);
      }
    } catch (error) {
      if (!(error instanceof OrderMqError)) throw error;
      const lacksRoom = hasCode(error, 'DISK_FULL');
      if (lacksRoom && this.#mayWaitForRoom(subscription)) return false;
      if (!isCurrent()) return true;
      // Room may never come unless its group gets past it. One that crashes its consumer is left to an operator.
      if (lacksRoom && !failure.crashed)
        condemned.replace(reprieved(failure, PATIENCE_MS, this.#shard.clock));
      else condemned.replace(parkedFor(failure, `It cannot be dead-lettered: ${error.message}`));
    }
    return true;
  }

  #mayWaitForRoom(subscription: Subscription): boolean {
    const nowMs = this.#shard.clock.steadyMs();
    const sinceMs = this.#lackingRoomSinceMs.get(subscription) ?? nowMs;
    this.#lackingRoomSinceMs.set(subscription, sinceMs);
    return nowMs - sinceMs < PATIENCE_MS;
  }
}
