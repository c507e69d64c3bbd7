import type { Send } from './send.ts';

/**
 * Sends that have not ended, in call order. A loop over them meets those that are added meanwhile, and none
 * that has ended. A `Set` would do the same, at several times the cost.
 */
export class UnfinishedSends {
  size = 0;
  #first: Send | undefined;
  #last: Send | undefined;

  add(send: Send): void {
    send.previous = this.#last;
    if (this.#last) this.#last.next = send;
    else this.#first = send;
    this.#last = send;
    this.size++;
  }

  /** Does nothing for a send that was never added. */
  delete(send: Send): void {
    const { previous, next } = send;
    if (!previous && send !== this.#first) return;
    if (previous) previous.next = next;
    else this.#first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    // It keeps `previous`, by which a loop that stands on it finds its way back.
    send.next = undefined;
    this.size--;
  }

  *[Symbol.iterator](): Generator<Send> {
    for (let send = this.#first; send;) {
      yield send;
      let kept: Send | undefined = send;
      while (kept?.isEnded) kept = kept.previous;
      send = kept ? kept.next : this.#first;
    }
  }
}
