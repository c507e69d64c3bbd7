import { isRetryTopic } from '../../model/names.ts';
import { TagFilter } from '../../model/tag-filter.ts';
import type { StockTagsRecord } from '../records.ts';
import type { Subscription } from './subscription.ts';

/** How many clients that went without a goodbye are remembered, in case they are only cut off. */
const ABSENT_MAX = 64;

interface Declared {
  readonly filter: TagFilter;
  readonly startedAtMs: number;
}

/**
 * The tags that each stock member has declared, and since when. Its heartbeats do not say when it started, so
 * only this tells an old member that reconnects from a new one whose filter should win. See `Filters`.
 */
export class StockTags {
  readonly #subscription: Subscription;
  /** By client id, the newest last. */
  readonly #declared = new Map<string, Declared>();

  constructor(subscription: Subscription) {
    this.#subscription = subscription;
  }

  get all(): TagFilter[] {
    return [...this.#declared.values()].map(({ filter }) => filter);
  }

  of(clientId: string): TagFilter | undefined {
    return this.#declared.get(clientId)?.filter;
  }

  /** `present`: the ids of the group's stock members. */
  declare(id: string, { expression: tags }: TagFilter, present: ReadonlyMap<string, unknown>): void {
    const { filters, ordering, topicName } = this.#subscription;
    if (ordering !== 'queue' || isRetryTopic(topicName)) return;
    if (this.of(id)?.expression !== tags) {
      const absent = [...this.#declared.keys()].filter((other) => !present.has(other));
      for (const other of absent.slice(0, -ABSENT_MAX)) this.forget(other);
      this.#subscription.commit({
        type: 'stockTags',
        id,
        declared: { tags, startedAtMs: filters.nextStartMs },
      });
    }
    // Not only its own: a pull consumer may have named other tags while all members were away.
    const newest = [...this.#declared.values()].at(-1)!;
    const running = [...this.#declared].flatMap(([other, { filter }]) =>
      other === id || present.has(other) ? filter : [],
    );
    if (!filters.mustWait(newest.filter, running)) filters.offer(newest.filter, newest.startedAtMs);
  }

  forget(id: string): void {
    if (this.#declared.has(id)) this.#subscription.commit({ type: 'stockTags', id });
  }

  apply({ id, declared }: StockTagsRecord): void {
    this.#declared.delete(id);
    if (declared)
      this.#declared.set(id, { filter: new TagFilter(declared.tags), startedAtMs: declared.startedAtMs });
  }

  *snapshot(): Generator<StockTagsRecord> {
    for (const [id, { filter, startedAtMs }] of this.#declared)
      yield { type: 'stockTags', id, declared: { tags: filter.expression, startedAtMs } };
  }
}
