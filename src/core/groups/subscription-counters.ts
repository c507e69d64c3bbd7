import type { IndexEntry } from '../../model/log.ts';
import type { MessageFilter } from '../../model/message-filter.ts';
import type { CountersRecord } from '../records.ts';
import type { Selection } from './selection.ts';
import type { SubscriptionLog } from './subscription-log.ts';

const TAGS_MAX = 32;
/** No message has it, since an empty tag is no tag. */
export const NO_TAG = '';

/** Counts the messages that a group passed without handling them, so that none goes silently. */
export class SubscriptionCounters {
  filtered = 0;
  skipped = 0;
  deadLettered = 0;
  expired = 0;
  /** `by`: the tag expression that last left the tag out. */
  filteredTags = new Map<string, { count: number; by: string | undefined }>();
  /** A message may be pulled more than once, and must be counted once. */
  readonly #countedUntil = new Map<number, number>();
  #changedQueues: Set<number> | undefined;
  readonly #log: SubscriptionLog;
  readonly #selection: Selection;

  constructor(log: SubscriptionLog, selection: Selection) {
    this.#log = log;
    this.#selection = selection;
  }

  countFiltered({ queueId, offset, tag }: IndexEntry, filter = this.#selection.filter): void {
    if (offset < (this.#countedUntil.get(queueId) ?? 0)) return;
    this.#countedUntil.set(queueId, offset + 1);
    this.#changed().add(queueId);
    this.countFilteredTag(tag, 1, filter);
  }

  /** Also for messages that a lane had taken on, before the group's filter changed. */
  countFilteredTag(tag: string | undefined, messages: number, { type, expression: by }: MessageFilter): void {
    this.#changed();
    this.filtered += messages;
    if (type !== 'TAG') return;
    const known = this.filteredTags.get(tag ?? NO_TAG);
    if (known || this.filteredTags.size < TAGS_MAX)
      this.filteredTags.set(tag ?? NO_TAG, { count: (known?.count ?? 0) + messages, by });
  }

  count(what: 'skipped' | 'deadLettered' | 'expired', messages = 1): void {
    this[what] += messages;
    this.#changed();
  }

  apply(record: CountersRecord): void {
    ({
      filtered: this.filtered,
      skipped: this.skipped,
      deadLettered: this.deadLettered,
      expired: this.expired,
    } = record);
    this.filteredTags = new Map(record.filteredTags.map(([tag, count, by]) => [tag, { count, by }]));
    for (const [queueId, offset] of record.countedUntil) this.#countedUntil.set(queueId, offset);
  }

  /** What was filtered is looked at anew, perhaps with other tags. */
  applyReset(): void {
    this.filtered = 0;
    this.filteredTags.clear();
    this.#countedUntil.clear();
  }

  toRecord(queueIds: Iterable<number> = this.#countedUntil.keys()): CountersRecord {
    const { filtered, skipped, deadLettered, expired } = this;
    const countedUntil = [...queueIds]
      .filter((id) => this.#countedUntil.has(id))
      .sort((a, b) => a - b)
      .map((id): [number, number] => [id, this.#countedUntil.get(id)!]);
    return {
      type: 'tally',
      filtered,
      skipped,
      deadLettered,
      expired,
      filteredTags: [...this.filteredTags].map(([tag, { count, by }]) =>
        by ? [tag, count, by] : [tag, count],
      ),
      countedUntil,
    };
  }

  #changed(): Set<number> {
    if (this.#changedQueues) return this.#changedQueues;
    const queueIds = (this.#changedQueues = new Set());
    this.#log.saveLater(() => {
      this.#changedQueues = undefined;
      return this.toRecord(queueIds);
    });
    return queueIds;
  }
}
