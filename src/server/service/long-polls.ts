import type { RequestContext } from './context.ts';

/** One client's requests that are waiting, and end early if it asks them to. */
export class LongPolls<Key> {
  #waiting: Map<Key, RequestContext> | undefined;

  async during<T>(work: Promise<T>, key: Key, context: RequestContext): Promise<T> {
    // Only a client that uses a number twice meets this.
    this.cancel(key);
    const waiting = (this.#waiting ??= new Map()).set(key, context);
    try {
      return await work;
    } finally {
      if (waiting.get(key) === context) waiting.delete(key);
    }
  }

  cancel(key: Key): void {
    this.#waiting?.get(key)?.cancel();
  }

  cancelAll(): void {
    for (const context of this.#waiting?.values() ?? []) context.cancel();
  }
}
