import type { Clock } from '../../core/context.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { Run } from '../../model/delivery.ts';
import { KIB } from '../../model/limits.ts';
import type { IndexPage } from '../../model/log.ts';
import type { DiskSpace } from './disk-space.ts';

const ALLOWANCE_MAX = 1024;
/** It starts with one of each for this much room. */
const ROOM_BYTES_EACH = 32 * KIB;
/** What a finished message earns. More than it cost, so that a healthy group is soon at full speed. */
const EARNINGS = 2;

/**
 * Retries, and the messages that the cursor meets, cost records in the log and may free nothing. On a cramped
 * disk a subscription gets a trickle of each, and earns more by finishing messages.
 */
export class DeliveryThrottle {
  readonly #subscription: Subscription;
  readonly #space: DiskSpace;
  readonly #clock: Clock;
  #retries = 0;
  #messages = 0;
  #running: Run[] = [];
  #replenishedAtMs: number;

  constructor(subscription: Subscription, space: DiskSpace, clock: Clock) {
    this.#subscription = subscription;
    this.#space = space;
    this.#clock = clock;
    this.#replenishedAtMs = clock.steadyMs();
    const first = Math.max(0, space.roomBytes / ROOM_BYTES_EACH);
    this.#earn(first, first);
  }

  get retries(): number {
    return Math.max(0, Math.floor(this.#retries));
  }

  get messages(): number {
    return Math.floor(this.#messages);
  }

  replenish(): void {
    const nowMs = this.#clock.steadyMs();
    const trickle = (nowMs - this.#replenishedAtMs) / this.#space.trickleIntervalMs;
    this.#replenishedAtMs = nowMs;
    this.#earn(trickle, trickle);
    this.#running = this.#running.filter(([id, count, attempt]) => {
      const lane = this.#subscription.lanes.table.get(id);
      if (lane?.grant) return true;
      if (!lane?.failure) this.#earn(attempt > 1 ? EARNINGS : 0, EARNINGS * count);
      return false;
    });
  }

  /** As much of a page as the cursor may meet. */
  takeFrom(page: IndexPage): IndexPage {
    for (const [at, entry] of page.entries.entries()) {
      if (!this.#subscription.isWaiting(entry)) continue;
      if (this.messages === 0) return { ...page, next: entry.position, entries: page.entries.slice(0, at) };
      this.#messages--;
    }
    return page;
  }

  noteGranted(runs: readonly Run[]): void {
    this.#running = this.#running.concat(runs);
    this.#retries -= runs.filter(([, , attempt]) => attempt > 1).length;
  }

  #earn(retries: number, messages: number): void {
    this.#retries = Math.min(ALLOWANCE_MAX, this.#retries + retries);
    this.#messages = Math.min(ALLOWANCE_MAX, this.#messages + messages);
  }
}
