import type { Clock } from '../../core/context.ts';

/** A longer gap between two readings means that this process was not running. */
const GAP_MS_MAX = 400;

/**
 * Its steady time stands still while the broker is frozen or stalled. Members that kept renewing meanwhile
 * would otherwise all lose their leases the moment it woke. It must be read several times a second.
 */
export class RunningClock implements Clock {
  /** Makes it stand still also while renewals cannot get through for another reason. */
  isHeld: () => boolean = () => false;
  #lastReadMs = performance.now();
  #stalledMs = 0;

  wallMs(): number {
    return Date.now();
  }

  steadyMs(): number {
    const nowMs = performance.now();
    if (nowMs - this.#lastReadMs > GAP_MS_MAX || this.isHeld()) this.#stalledMs += nowMs - this.#lastReadMs;
    this.#lastReadMs = nowMs;
    return nowMs - this.#stalledMs;
  }
}
