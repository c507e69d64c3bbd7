import { setMaxListeners } from 'node:events';

/** The rest allows for clocks that run at different speeds, and for handlers to heed their signals. */
const TRUSTED_SHARE = 0.8;
/** Over one, so that a renewal that is on its way is not doubled. */
const OVERDUE_INTERVALS = 1.25;

export interface LeaseListener {
  /** Handlers may start, if they could not before. */
  renewed(): void;
  /** The broker may soon give this member's work to another. */
  lapsed(): void;
}

/** How long one join may go on starting messages. It lapses unless renewed, and may be renewed after that. */
export class Lease {
  /** Leaves time for a renewal to time out and for the next to succeed. */
  readonly renewalIntervalMs: number;
  readonly requestTimeoutMs: number;
  readonly #trustMs: number;
  readonly #listener: LeaseListener;
  readonly #ending = new AbortController();
  #trustedUntilMs = -Infinity;
  #askedAtMs = -Infinity;
  #lapseTimer: NodeJS.Timeout | undefined;

  constructor(leaseMs: number, listener: LeaseListener) {
    this.renewalIntervalMs = Math.min(leaseMs / 5, 1000);
    this.requestTimeoutMs = Math.min(leaseMs / 2.5, 10_000);
    this.#trustMs = leaseMs * TRUSTED_SHARE;
    this.#listener = listener;
    setMaxListeners(0, this.#ending.signal);
  }

  /** Aborts when the join is over for good. */
  get ended(): AbortSignal {
    return this.#ending.signal;
  }

  holdsAt(nowMs: number): boolean {
    return nowMs < this.#trustedUntilMs;
  }

  /** The broker counts from when it got the request, which cannot be before it was sent. */
  renew(sentAtMs: number): void {
    if (this.ended.aborted) return;
    this.#trustedUntilMs = Math.max(this.#trustedUntilMs, sentAtMs + this.#trustMs);
    this.#askedAtMs = Math.max(this.#askedAtMs, sentAtMs);
    if (!this.#lapseTimer) this.#watch();
    this.#listener.renewed();
  }

  /** Whether the usual renewals have fallen behind. If so, the caller sends one. */
  takeOverdueRenewal(nowMs: number): boolean {
    if (!this.#lapseTimer || nowMs < this.#askedAtMs + OVERDUE_INTERVALS * this.renewalIntervalMs)
      return false;
    this.#askedAtMs = nowMs;
    return true;
  }

  end(): void {
    this.#trustedUntilMs = -Infinity;
    clearTimeout(this.#lapseTimer);
    this.#lapseTimer = undefined;
    this.#ending.abort();
  }

  #watch(): void {
    const look = (): void => {
      if (this.ended.aborted) return;
      this.#lapseTimer = undefined;
      if (this.holdsAt(performance.now())) this.#watch();
      else this.#listener.lapsed();
    };
    // After a stall of this process, timers run before the socket is read: give a renewal's answer its turn.
    this.#lapseTimer = setTimeout(
      () => setImmediate(look),
      Math.max(0, this.#trustedUntilMs - performance.now()),
    );
  }
}
