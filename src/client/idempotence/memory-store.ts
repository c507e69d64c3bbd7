import { setImmediate as nextTurn } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { checkInteger, checkOptionNames, type OptionNames } from '../options.ts';
import { abortError } from '../transport/waiting.ts';
import type { IdempotenceStore } from './idempotent.ts';
import { checkGroupToClear, type IdempotenceMark } from './mark.ts';
import {
  checkFailOrApply,
  checkPruneOptions,
  heedsHorizon,
  PRUNE_STEP_ENTRIES,
  type PrunedMessageOptions,
  type PruneOptions,
  PruneStep,
} from './pruning.ts';
import {
  HORIZON,
  type IdempotenceEntries,
  type IdempotenceEntry,
  idempotenceRule,
  type MissingReceiptOptions,
} from './rule.ts';

export interface MemoryIdempotenceStoreOptions extends PrunedMessageOptions, MissingReceiptOptions {
  /** It remembers this many lanes of each group, the most recent, and as many receipts. Default: 100,000. */
  maxLanes?: number | undefined;
}

const OPTIONS: OptionNames<MemoryIdempotenceStoreOptions> = {
  maxLanes: true,
  onPruned: true,
  onMissingReceipt: true,
};

interface Written {
  readonly entry: IdempotenceEntry;
  readonly atMs: number;
}

/** One group's entries. Receipts are kept apart, so that many delayed messages push out no lane. */
class Entries {
  readonly #lanes: LRUCache<string, Written>;
  readonly #receipts: LRUCache<string, Written>;
  readonly #heedsHorizon: boolean;
  #horizon: IdempotenceEntry | undefined;

  constructor(maxSize: number, heedsHorizon: boolean) {
    this.#heedsHorizon = heedsHorizon;
    // Given `max`, a cache would allocate all of its room at once.
    const bound = { maxSize, sizeCalculation: () => 1 };
    this.#lanes = new LRUCache(bound);
    this.#receipts = new LRUCache(bound);
  }

  read(marks: readonly IdempotenceMark[]): IdempotenceEntries {
    const names = marks.flatMap((mark) => idempotenceRule.namesOf(mark));
    return new Map(names.map((name) => [name, this.#get(name)]));
  }

  write(changes: ReadonlyMap<string, IdempotenceEntry>): void {
    for (const [name, entry] of changes) {
      if (name === HORIZON) this.#horizon = entry;
      else (typeof entry === 'string' ? this.#receipts : this.#lanes).set(name, { entry, atMs: Date.now() });
    }
  }

  /** Yields how many each step has removed. */
  *prune(olderThan: Date): Generator<number> {
    for (const cache of [this.#lanes, this.#receipts]) {
      for (const names = [...cache.keys()]; names.length > 0;) {
        const step = new PruneStep(olderThan);
        const taken = names.splice(-PRUNE_STEP_ENTRIES).filter((name) => {
          const written = cache.peek(name);
          return written && step.takes(written.entry, written.atMs);
        });
        for (const name of taken) cache.delete(name);
        this.write(step.changes(this.#horizon));
        yield taken.length;
      }
    }
  }

  #get(name: string): IdempotenceEntry | undefined {
    if (name === HORIZON) return this.#heedsHorizon ? this.#horizon : undefined;
    return (this.#lanes.get(name) ?? this.#receipts.get(name))?.entry;
  }
}

/** For state that lives and dies with this process. It knows nothing of what other processes have applied. */
export class MemoryIdempotenceStore implements IdempotenceStore<undefined> {
  readonly #maxLanes: number;
  readonly #ruleOptions: MissingReceiptOptions;
  readonly #heedsHorizon: boolean;
  readonly #entriesByGroup = new Map<string, Entries>();
  /** The end of the last call of each lane that has one under way. */
  readonly #turns = new Map<string, Promise<unknown>>();

  constructor(options: MemoryIdempotenceStoreOptions = {}) {
    checkOptionNames('MemoryIdempotenceStore', options, OPTIONS);
    const { maxLanes = 100_000 } = options;
    this.#maxLanes = checkInteger('maxLanes', maxLanes, 1);
    this.#ruleOptions = { onMissingReceipt: checkFailOrApply('onMissingReceipt', options.onMissingReceipt) };
    this.#heedsHorizon = heedsHorizon(options);
  }

  applyOnce(mark: IdempotenceMark, apply: (transaction: undefined) => Promise<void>): Promise<void> {
    return this.applyBatchOnce([mark], (transaction) => apply(transaction));
  }

  applyBatchOnce(
    marks: readonly IdempotenceMark[],
    apply: (transaction: undefined, admitted: readonly IdempotenceMark[]) => Promise<void>,
  ): Promise<void> {
    return this.#inTurn(marks, async (entries) => {
      const { admitted, changes } = idempotenceRule.admitBatch(marks, entries.read(marks), this.#ruleOptions);
      if (admitted.length === 0) return;
      await apply(undefined, admitted);
      entries.write(changes);
    });
  }

  pin(mark: IdempotenceMark): Promise<void> {
    return this.#inTurn([mark], async (entries) =>
      entries.write(idempotenceRule.pin(mark, entries.read([mark]))),
    );
  }

  /** Forgets what a group has applied, or what every group has, so that a replay is applied again. */
  clear(group?: string): void {
    checkGroupToClear(group);
    if (group === undefined) this.#entriesByGroup.clear();
    else this.#entriesByGroup.delete(group);
  }

  /** Removes old marks, a few at a time, and resolves to their number. A message that old then fails: see `onPruned`. */
  async prune(options: PruneOptions): Promise<number> {
    checkPruneOptions(options);
    const { olderThan, group, signal } = options;
    let removed = 0;
    for (const [name, entries] of this.#entriesByGroup) {
      if (group !== undefined && name !== group) continue;
      if (signal?.aborted) throw abortError(signal);
      for (const count of entries.prune(olderThan)) {
        removed += count;
        await nextTurn();
        if (signal?.aborted) throw abortError(signal);
      }
    }
    return removed;
  }

  /** It gets in line for all of its lanes at once, so no two calls wait for each other. */
  async #inTurn(marks: readonly IdempotenceMark[], work: (entries: Entries) => Promise<void>): Promise<void> {
    const { group } = marks[0]!;
    // No group's name has a line break.
    const ids = marks.map(({ lane }) => `${group}\n${lane}`);
    const run = (): Promise<void> => {
      const entries = this.#entriesByGroup.get(group) ?? new Entries(this.#maxLanes, this.#heedsHorizon);
      this.#entriesByGroup.set(group, entries);
      return work(entries);
    };
    const earlier = ids.flatMap((id) => this.#turns.get(id) ?? []);
    const turn = earlier.length > 0 ? Promise.allSettled(earlier).then(run) : run();
    for (const id of ids) this.#turns.set(id, turn);
    try {
      await turn;
    } finally {
      for (const id of ids) if (this.#turns.get(id) === turn) this.#turns.delete(id);
    }
  }
}
