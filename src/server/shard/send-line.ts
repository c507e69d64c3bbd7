import type { Transactions } from '../../core/messages/transactions.ts';
import type { Job } from './job.ts';

/**
 * A commit is logged at once, but its message must be read before it can take its place. The sends and decisions
 * that come meanwhile wait here, in the order they came in. It is one line for all topics, since our producers
 * number their batches across topics. A message that is still in memory is read before the next socket is.
 */
export class SendLine {
  readonly #transactions: Transactions;
  readonly #releases: Job;
  #last: Promise<unknown> = Promise.resolve();
  #length = 0;

  constructor(transactions: Transactions, releases: Job) {
    this.#transactions = transactions;
    this.#releases = releases;
  }

  /** Runs `store` once the commits before it were released, or have failed to be. Mostly that is at once. */
  send<T>(store: () => T): T | Promise<T> {
    return this.#length === 0 && !this.#transactions.isAnyToRelease ? store() : this.#join(store);
  }

  /** Commits keep their order among themselves, so a decision waits only for the sends before it. */
  decide(decide: () => void): void | Promise<void> {
    const decideAndRelease = (): void => {
      decide();
      this.#releases.wake();
    };
    return this.#length === 0 ? decideAndRelease() : this.#join(decideAndRelease);
  }

  #join<T>(work: () => T): Promise<T> {
    this.#length++;
    const outcome = this.#last.then(async () => {
      if (this.#transactions.isAnyToRelease) {
        this.#releases.wake();
        await this.#releases.idle;
      }
      this.#length--;
      return work();
    });
    this.#last = outcome.catch(() => {});
    return outcome;
  }
}
