import type { Clock } from '../../core/context.ts';
import { OrderMqError } from '../../model/errors.ts';

interface Holder {
  destroy(reason: OrderMqError): void;
}

export interface BudgetTerms {
  /** As the log names it. */
  readonly what: string;
  readonly bytesMax: number;
  /** `longest` suits memory that a healthy client gives back at once, and `largest` what all hold for long. */
  readonly closes: 'longest' | 'largest';
}

/**
 * Memory that all connections share. Past its size one of them is closed: making the others wait for room
 * would let one client stall them all.
 */
export class Budget {
  readonly #terms: BudgetTerms;
  readonly #clock: Clock;
  /** The longest held first. */
  readonly #holdings = new Map<Holder, { bytes: number; readonly sinceMs: number }>();
  #totalBytes = 0;

  constructor(terms: BudgetTerms, clock: Clock) {
    this.#terms = terms;
    this.#clock = clock;
  }

  /** Says how much `holder` has now. Its time runs from when that was last nothing. */
  set(holder: Holder, bytes: number): void {
    const holding = this.#holdings.get(holder);
    this.#totalBytes += bytes - (holding?.bytes ?? 0);
    if (bytes === 0) this.#holdings.delete(holder);
    else if (holding) holding.bytes = bytes;
    else this.#holdings.set(holder, { bytes, sinceMs: this.#clock.steadyMs() });

    const { what, bytesMax, closes } = this.#terms;
    if (this.#totalBytes <= bytesMax) return;
    this.#close(
      this.#firstToClose(),
      `The ${what} of all clients exceed ${bytesMax} bytes, and its share was the ${closes}`,
    );
  }

  closeOlderThan(ageMs: number): void {
    const cutoffMs = this.#clock.steadyMs() - ageMs;
    for (const [holder, { sinceMs }] of this.#holdings) {
      if (sinceMs > cutoffMs) return;
      this.#close(holder, `It had ${this.#terms.what} for over ${ageMs} ms`);
    }
  }

  #firstToClose(): Holder {
    if (this.#terms.closes === 'longest') return this.#holdings.keys().next().value!;
    return [...this.#holdings].reduce((a, b) => (b[1].bytes > a[1].bytes ? b : a))[0];
  }

  #close(holder: Holder, problem: string): void {
    holder.destroy(new OrderMqError('LIMIT_EXCEEDED', problem));
    this.set(holder, 0);
  }
}
