import QuickLru from 'quick-lru';
import { checkInteger } from '../options.ts';
import type { IdempotenceMark, IdempotenceStore } from './idempotent.ts';

export interface MemoryIdempotenceStoreOptions {
  /** It remembers at least this many lanes of each group, the most recent, and at most twice as many. Default: 100,000. */
  maxLanes?: number | undefined;
}

/** For state that lives and dies with this process. It knows nothing of what other processes have applied. */
export class MemoryIdempotenceStore implements IdempotenceStore<undefined> {
  readonly #maxLanes: number;
  readonly #positionsByGroup = new Map<string, QuickLru<string, bigint>>();
  /** The end of the last call of each lane that has one under way. */
  readonly #turns = new Map<string, Promise<unknown>>();

  constructor({ maxLanes = 100_000 }: MemoryIdempotenceStoreOptions = {}) {
    this.#maxLanes = checkInteger('maxLanes', maxLanes, 1);
  }

  async applyOnce(mark: IdempotenceMark, apply: (transaction: undefined) => Promise<void>): Promise<void> {
    // No group's name has a line break.
    const id = `${mark.group}\n${mark.lane}`;
    const run = (): Promise<void> => this.#applyIfNew(mark, apply);
    const turn = this.#turns.get(id)?.then(run, run) ?? run();
    this.#turns.set(id, turn);
    try {
      await turn;
    } finally {
      if (this.#turns.get(id) === turn) this.#turns.delete(id);
    }
  }

  /** Forgets what a group has applied, or what every group has, so that a replay is applied again. */
  clear(group?: string): void {
    if (group === undefined) this.#positionsByGroup.clear();
    else this.#positionsByGroup.delete(group);
  }

  async #applyIfNew(
    { group, lane, position }: IdempotenceMark,
    apply: (transaction: undefined) => Promise<void>,
  ): Promise<void> {
    const positions = this.#positionsByGroup.get(group) ?? new QuickLru({ maxSize: this.#maxLanes });
    this.#positionsByGroup.set(group, positions);
    if (position <= (positions.get(lane) ?? -1n)) return;
    await apply(undefined);
    positions.set(lane, position);
  }
}
