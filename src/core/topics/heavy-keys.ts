/**
 * The Misra-Gries sketch. With `capacity` counters it finds every key that makes up more than one part in
 * `capacity + 1` of a stream, and its counts are too low by at most that part.
 */
export class HeavyKeys {
  readonly #capacity: number;
  readonly #counts = new Map<string, number>();

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  add(key: string): void {
    const count = this.#counts.get(key);
    if (count !== undefined || this.#counts.size < this.#capacity) {
      this.#counts.set(key, (count ?? 0) + 1);
      return;
    }
    for (const [other, otherCount] of this.#counts) {
      if (otherCount === 1) this.#counts.delete(other);
      else this.#counts.set(other, otherCount - 1);
    }
  }

  heaviest(limit: number): [key: string, count: number][] {
    return [...this.#counts].sort(([, a], [, b]) => b - a).slice(0, limit);
  }
}
