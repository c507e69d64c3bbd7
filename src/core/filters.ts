import type { TagFilter } from '../protocol/tags.ts';
import type { Clock } from './context.ts';
import type { Subscription } from './subscription.ts';

/**
 * Members may differ in their tags, as in a rolling deploy. The group's filter is that of the consumer that
 * started last, and it alone decides what is left out. A member's own decides what that member is given.
 */
export class Filters {
  readonly #subscription: Subscription;
  readonly #clock: Clock;

  constructor(subscription: Subscription, clock: Clock) {
    this.#subscription = subscription;
    this.#clock = clock;
  }

  /** The start time of a consumer that starts now. It is after all others, whatever the clock has done. */
  get nextStartMs(): number {
    return Math.max(this.#clock.wallMs(), (this.#subscription.terms.tagsSinceMs ?? 0) + 1);
  }

  /** One that cannot say when it started is taken to be the newest. */
  isNewest(startedAtMs = Infinity): boolean {
    return startedAtMs >= (this.#subscription.terms.tagsSinceMs ?? 0);
  }

  /** Makes a consumer's filter the group's, if it is the newest. Without a time, it yields to any that has one. */
  offer({ expression: tags }: TagFilter, startedAtMs?: number): void {
    if (startedAtMs === undefined && tags === this.#subscription.terms.tags) return;
    if (this.isNewest(startedAtMs)) this.#subscription.change({ tags, tagsSinceMs: startedAtMs });
  }

  /** Whether any of our members could be given a message with this tag. */
  isAccepted(tag: string | undefined): boolean {
    for (const { filter } of this.#subscription.members.values()) if (filter.matches(tag)) return true;
    return false;
  }
}
