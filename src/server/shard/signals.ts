/** Lets requests wait for any of several things to happen. */
export class Signals {
  readonly #waiters = new Map<unknown, Set<() => void>>();

  /** Resolves when one of the subjects is signalled, or after `timeoutMs`. */
  wait(subjects: readonly unknown[], timeoutMs: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer);
        for (const subject of subjects) {
          const waiters = this.#waiters.get(subject)!;
          waiters.delete(wake);
          if (waiters.size === 0) this.#waiters.delete(subject);
        }
        resolve();
      };
      const timer = setTimeout(wake, timeoutMs);
      for (const subject of subjects)
        this.#waiters.set(subject, (this.#waiters.get(subject) ?? new Set()).add(wake));
    });
  }

  isAwaited(subject: unknown): boolean {
    return this.#waiters.has(subject);
  }

  signal(subject: unknown): void {
    for (const wake of this.#waiters.get(subject) ?? []) wake();
  }

  signalAll(): void {
    for (const subject of this.#waiters.keys()) this.signal(subject);
  }
}
