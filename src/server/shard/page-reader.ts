// The index has a message's tag, but only the log has its properties.
import type { OrderMqError } from '../../model/errors.ts';
import { MIB } from '../../model/limits.ts';
import type { IndexEntry, IndexPage } from '../../model/log.ts';
import { RecordList } from '../../protocol/message/record-list.ts';
import type { Store } from '../../store/store.ts';
import { yieldToEventLoop } from './job.ts';

/** Of the messages that one step reads. A single one may take it past this. */
const STEP_BYTES = MIB;

export type MessageStore = Pick<Store, 'catalog' | 'reader'>;

/** Both are asked again after every wait, since filters and progress change while the log is read. */
export interface Demand {
  needsProperties(): boolean;
  /** Whether a filter will be asked about this entry. Default: about all. */
  isJudged?(entry: IndexEntry): boolean;
}

/**
 * Gives `judge` the first of the entries, at least one, with the properties that are demanded at that moment.
 * It is a callback so that nothing can change between that check and the judgement, and must not wait.
 */
export async function judgeFirst<Result>(
  { reader }: MessageStore,
  entries: readonly IndexEntry[],
  demand: Demand,
  judge: (first: readonly IndexEntry[]) => Result,
): Promise<Result> {
  const isMissing = (entry: IndexEntry): boolean =>
    entry.properties === undefined && (demand.isJudged?.(entry) ?? true);
  for (let hasRead = false; ; hasRead = true) {
    const readyCount = demand.needsProperties() ? entries.findIndex(isMissing) : -1;
    if (readyCount < 0) return judge(entries);
    if (readyCount > 0 && hasRead) return judge(entries.slice(0, readyCount));
    const loaded = await load(reader, firstStepOf(entries.filter(isMissing)));
    entries = entries.map((entry) => loaded.get(entry) ?? entry);
  }
}

/** As `judgeFirst`, for as much of a page as one step reads. */
export function judgePage<Result>(
  store: MessageStore,
  { from, next, entries }: IndexPage,
  demand: Demand,
  judge: (page: IndexPage) => Result,
): Promise<Result> {
  return judgeFirst(store, entries, demand, (first) =>
    judge({ from, next: entries[first.length]?.position ?? next, entries: first }),
  );
}

/** As `judgeFirst`, step after step until all are judged. */
export async function* judgeInSteps<Result>(
  store: MessageStore,
  entries: readonly IndexEntry[],
  demand: Demand,
  judge: (some: readonly IndexEntry[]) => Result,
): AsyncGenerator<Result> {
  for (let rest = entries; rest.length > 0;) {
    yield await judgeFirst(store, rest, demand, (first) => {
      rest = rest.slice(first.length);
      return judge(first);
    });
    if (rest.length > 0) await yieldToEventLoop();
  }
}

/** Why an entry's properties could not be loaded. */
export function readErrorOf({ properties }: IndexEntry): OrderMqError | undefined {
  return properties instanceof Error ? properties : undefined;
}

function firstStepOf(entries: IndexEntry[]): IndexEntry[] {
  let sizeBytes = 0;
  const overflow = entries.findIndex((entry) => (sizeBytes += entry.sizeBytes) > STEP_BYTES);
  return overflow < 0 ? entries : entries.slice(0, Math.max(1, overflow));
}

/** All of each message's properties, so that a filter which comes during the read finds its own. */
async function load(reader: Store['reader'], entries: IndexEntry[]): Promise<Map<IndexEntry, IndexEntry>> {
  const { bytes, unreadable } = await reader.read(entries);
  const loaded = new Map<IndexEntry, IndexEntry>();
  let end = 0;
  for (const entry of entries) {
    const record = bytes.subarray(end, (end += entry.sizeBytes));
    const properties = unreadable.get(entry.position) ?? new RecordList(record).at(0)!.properties;
    loaded.set(entry, { ...entry, properties });
  }
  return loaded;
}
