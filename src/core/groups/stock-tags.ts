import { filterOf, type MessageFilter } from '../../model/message-filter.ts';
import { isRetryTopic } from '../../model/names.ts';
import type { StockTagsRecord } from '../records.ts';
import type { GroupFilter } from './group-filter.ts';
import type { Selection } from './selection.ts';
import type { SubscriptionLog } from './subscription-log.ts';

/** How many clients that went without a goodbye are remembered, in case they are only cut off. */
const ABSENT_MAX = 64;

interface Declared {
  readonly filter: MessageFilter;
  readonly startedAtMs: number;
  /** Of an SQL92 filter: the client's number for it, which is all that its pulls say. */
  readonly version: number | undefined;
}

/**
 * The filter that each stock member has declared, and since when. Its heartbeats do not say when it started, so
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

  get all(): MessageFilter[] {
    return [...this.#declared.values()].map(({ filter }) => filter);
  }

  of(clientId: string): MessageFilter | undefined {
    return this.#declared.get(clientId)?.filter;
  }

  /** The SQL92 filter that has this number, unless several have. */
  numbered(version: number): MessageFilter | undefined {
    const [first, ...others] = [...this.#declared.values()].filter(
      (declared) => declared.version === version,
    );
    return others.every(({ filter }) => filter.id === first!.filter.id) ? first?.filter : undefined;
  }

  /** `present`: the ids of the group's stock members. `clientVersion`: see `StockMember.declared`. */
  declare(id: string, own: MessageFilter, present: ReadonlyMap<string, unknown>, clientVersion = 0): void {
    const { terms, topicName } = this.#selection;
    if (terms.ordering !== 'queue' || isRetryTopic(topicName)) return;
    const version = (own.needsProperties && clientVersion) || undefined;
    const known = this.#declared.get(id);
    if (known?.filter.id !== own.id) {
      const absent = [...this.#declared.keys()].filter((other) => !present.has(other));
      for (const other of absent.slice(0, -ABSENT_MAX)) this.forget(other);
      this.#log.commit(recordOf(id, { filter: own, startedAtMs: this.#groupFilter.nextStartMs, version }));
    } else if (known.version !== version) {
      this.#log.commit(recordOf(id, { ...known, version }));
    }
    // Not only its own: a pull consumer may have named other tags while all members were away.
    const newest = [...this.#declared.values()].at(-1)!;
    const running = [...this.#declared].flatMap(([other, { filter }]) =>
      other === id || present.has(other) ? filter : [],
    );
    if (this.#groupFilter.mustWait(newest.filter, running))
      this.#groupFilter.defer(newest.filter, newest.startedAtMs);
    else this.#groupFilter.offer(newest.filter, newest.startedAtMs);
  }

  forget(id: string): void {
    if (this.#declared.has(id)) this.#log.commit({ type: 'stockTags', id });
  }

  apply({ id, declared }: StockTagsRecord): void {
    if (!declared) return void this.#declared.delete(id);
    const { startedAtMs, version } = declared;
    const [known, filter] = [this.#declared.get(id), filterOf(declared)];
    // A new number alone does not make it the newest.
    if (known?.filter.id !== filter.id || known.startedAtMs !== startedAtMs) this.#declared.delete(id);
    this.#declared.set(id, { filter, startedAtMs, version });
  }

  *snapshot(): Generator<StockTagsRecord> {
    for (const [id, declared] of this.#declared) yield recordOf(id, declared);
  }
}

function recordOf(id: string, { filter, startedAtMs, version }: Declared): StockTagsRecord {
  return { type: 'stockTags', id, declared: { ...filter.text, startedAtMs, version } };
}
