import { setMaxListeners } from 'node:events';

/** The rest allows for clocks that run at different speeds, and for handlers to heed their signals. */
const TRUSTED_SHARE = 0.8;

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
    if (!this.#lapseTimer) this.#watch();
    this.#listener.renewed();
  }

  end(): void {
    this.#trustedUntilMs = -Infinity;
    clearTimeout(this.#lapseTimer);
    this.#ending.abort();
  }

  #watch(): void {
    this.#lapseTimer = setTimeout(
      () => {
        this.#lapseTimer = undefined;
        if (this.holdsAt(performance.now())) this.#watch();
        else this.#listener.lapsed();
      },
      Math.max(0, this.#trustedUntilMs - performance.now()),
    );
  }
}
