import { isRetryTopic } from '../../model/names.ts';
import { TagFilter } from '../../model/tag-filter.ts';
import type { StockTagsRecord } from '../records.ts';
import type { GroupFilter } from './group-filter.ts';
import type { Selection } from './selection.ts';
import type { SubscriptionLog } from './subscription-log.ts';

/** How many clients that went without a goodbye are remembered, in case they are only cut off. */
const ABSENT_MAX = 64;

interface Declared {
  readonly filter: TagFilter;
  readonly startedAtMs: number;
}

/**
 * The tags that each stock member has declared, and since when. Its heartbeats do not say when it started, so
 * only this tells an old member that reconnects from a new one whose filter should win. See `GroupFilter`.
 */
export class StockTags {
  readonly #log: SubscriptionLog;
  readonly #selection: Selection;
  readonly #groupFilter: GroupFilter;
  /** By client id, the newest last. */
  readonly #declared = new Map<string, Declared>();

  constructor(log: SubscriptionLog, selection: Selection, groupFilter: GroupFilter) {
    this.#log = log;
    this.#selection = selection;
    this.#groupFilter = groupFilter;
  }

  get all(): TagFilter[] {
    return [...this.#declared.values()].map(({ filter }) => filter);
  }

  of(clientId: string): TagFilter | undefined {
    return this.#declared.get(clientId)?.filter;
  }

  /** `present`: the ids of the group's stock members. */
  declare(id: string, { expression: tags }: TagFilter, present: ReadonlyMap<string, unknown>): void {
    const { terms, topicName } = this.#selection;
    if (terms.ordering !== 'queue' || isRetryTopic(topicName)) return;
    if (this.of(id)?.expression !== tags) {
      const absent = [...this.#declared.keys()].filter((other) => !present.has(other));
      for (const other of absent.slice(0, -ABSENT_MAX)) this.forget(other);
      this.#log.commit({
        type: 'stockTags',
        id,
        declared: { tags, startedAtMs: this.#groupFilter.nextStartMs },
      });
    }
    // Not only its own: a pull consumer may have named other tags while all members were away.
    const newest = [...this.#declared.values()].at(-1)!;
    const running = [...this.#declared].flatMap(([other, { filter }]) =>
      other === id || present.has(other) ? filter : [],
    );
    if (!this.#groupFilter.mustWait(newest.filter, running))
      this.#groupFilter.offer(newest.filter, newest.startedAtMs);
  }

  forget(id: string): void {
    if (this.#declared.has(id)) this.#log.commit({ type: 'stockTags', id });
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
