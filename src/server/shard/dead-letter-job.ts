import type { Clock } from '../../core/context.ts';
import { parkedFor, reprieved } from '../../core/groups/failure.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { ShardState } from '../../core/shard-state.ts';
import { hasCode, OrderMqError } from '../../model/errors.ts';
import type { Store } from '../../store/store.ts';
import type { DiskSpace } from './disk-space.ts';
import { type FailureReporter, forEachApart, Job } from './job.ts';
import type { Condemned } from './ordering/group-ordering.ts';
import { orderingOf } from './ordering/ordering-of.ts';
import { readRecord } from './read-records.ts';

export interface DeadLetterParts {
  readonly state: ShardState;
  readonly store: Store;
  readonly space: DiskSpace;
  readonly clock: Clock;
  readonly reportFailureOf: FailureReporter;
}

/** How long a message waits for disk space, and then again until its extra attempt. */
const PATIENCE_MS = 3000;

/** Moves messages that have used up their attempts to the dead letters. The copy and the ack share a batch. */
export class DeadLetterJob {
  readonly job: Job;
  readonly #parts: DeadLetterParts;
  readonly #pending = new Set<Subscription>();
  readonly #lackingRoomSinceMs = new WeakMap<Subscription, number>();

  constructor(parts: DeadLetterParts) {
    this.#parts = parts;
    this.job = new Job(() => this.#run(), parts.reportFailureOf('Dead-lettering'));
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
    if (subscription.isDeleted) return undefined;
    return orderingOf(subscription, this.#parts.store).nextCondemned();
  }

  /** False if it must wait for disk space. */
  async #move(subscription: Subscription, condemned: Condemned): Promise<boolean> {
    const { state, store, space, clock } = this.#parts;
    const { failure } = condemned;
    const isCurrent = (): boolean => !subscription.isDeleted && condemned.current() === failure;
    try {
      const head = await condemned.head();
      space.checkRoomForAck(head?.sizeBytes);
      const record = head && (await readRecord(store, head));
      if (!isCurrent()) return true;
      if (head && record) {
        const [letter] = state.deadLetters.add(subscription.group, record, failure.attempts, failure.error);
        subscription.pass(head, { letterPosition: letter!.position });
      } else {
        condemned.replace(undefined);
      }
    } catch (error) {
      if (!(error instanceof OrderMqError)) throw error;
      const lacksRoom = hasCode(error, 'DISK_FULL');
      if (lacksRoom && this.#mayWaitForRoom(subscription)) return false;
      if (!isCurrent()) return true;
      // Room may never come unless its group gets past it. One that crashes its consumer is left to an operator.
      if (lacksRoom && !failure.crashed) condemned.replace(reprieved(failure, PATIENCE_MS, clock));
      else condemned.replace(parkedFor(failure, `It cannot be dead-lettered: ${error.message}`));
    }
    return true;
  }

  #mayWaitForRoom(subscription: Subscription): boolean {
    const nowMs = this.#parts.clock.steadyMs();
    const sinceMs = this.#lackingRoomSinceMs.get(subscription) ?? nowMs;
    this.#lackingRoomSinceMs.set(subscription, sinceMs);
    return nowMs - sinceMs < PATIENCE_MS;
  }
}
