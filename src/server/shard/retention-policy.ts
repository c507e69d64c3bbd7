// When a segment's messages are due, and when enough of it is free.
import type { Clock } from '../../core/context.ts';
import type { Keeping, Keepings, Needs } from '../../core/messages/retention.ts';
import type { Topics } from '../../core/topics/topics.ts';
import type { SealedSegment } from '../../store/sealed-segment.ts';
import type { Store } from '../../store/store.ts';
import type { Settings } from '../settings.ts';
import type { DiskSpace } from './disk-space.ts';

/** A segment is rewritten once its needed messages take up no more than this share of what is due in it. */
const NEEDED_FRACTION_MAX = 0.5;
/** And only if that frees this share of it, so that a few clicks do not have many payments copied. */
const FREED_FRACTION_MIN = 1 / 8;

interface PolicyParts {
  readonly settings: Pick<Settings, 'retentionMs' | 'retentionBytes' | 'dropUnfinished'>;
  readonly topics: Topics;
  readonly store: Store;
  readonly space: DiskSpace;
  readonly clock: Clock;
}

export class RetentionPolicy {
  readonly #parts: PolicyParts;

  constructor(parts: PolicyParts) {
    this.#parts = parts;
  }

  get dropsUnfinished(): boolean {
    return this.#parts.settings.dropUnfinished;
  }

  get sizeLimitBytes(): number {
    return this.#parts.settings.retentionBytes ?? Infinity;
  }

  get longestMs(): number {
    const { topics, settings } = this.#parts;
    return [...topics].reduce(
      (most, { record }) => Math.max(most, record.retentionMs ?? 0),
      settings.retentionMs,
    );
  }

  isOld(storedAtMs: number, retentionMs = this.#parts.settings.retentionMs): boolean {
    return storedAtMs <= this.#parts.clock.wallMs() - retentionMs;
  }

  /**
   * By the broker's settings, what must stay of a segment whose newest message is from this time. The operator
   * chose the age and the size. Nobody chose that the disk would fill, so that is no reason to lose a message.
   */
  keepingOf(storedAtMs: number): Keeping {
    const { store, space } = this.#parts;
    if (this.isOld(storedAtMs) || store.sizeBytes > this.sizeLimitBytes) return this.#keepingOnceOld;
    if (!space.isUnderPressure) return 'all';
    return this.dropsUnfinished ? 'nothing' : 'unread';
  }

  /** The same for a segment with these topics. A topic's own retention goes by age alone. */
  keepingsOf(topicIds: readonly number[], storedAtMs: number): Keepings {
    const own = new Map<number, Keeping>();
    for (const topicId of topicIds) {
      const retentionMs = this.#parts.topics.withId(topicId)?.record.retentionMs;
      if (retentionMs !== undefined)
        own.set(topicId, this.isOld(storedAtMs, retentionMs) ? this.#keepingOnceOld : 'all');
    }
    return { general: this.keepingOf(storedAtMs), own };
  }

  get #keepingOnceOld(): Keeping {
    return this.dropsUnfinished ? 'nothing' : 'unfinished';
  }
}

/** Tells without its index whether anything in it may go. Only the first generation has more than messages. */
export function isDue({ name, queues }: SealedSegment, { general, own }: Keepings): boolean {
  if (general !== 'all' && (name.generation === 0 || own.size < queues.topicIds.length)) return true;
  return [...own.values()].some((keeping) => keeping !== 'all');
}

/** By rewriting or deleting the segment, or 0 if that is not worth it. */
export function freedBytesOf(
  { neededBytes, youngBytes }: Pick<Needs, 'neededBytes' | 'youngBytes'>,
  fileBytes: number,
): number {
  const dueBytes = fileBytes - youngBytes;
  const freedBytes = dueBytes - neededBytes;
  const isWorthIt =
    neededBytes <= dueBytes * NEEDED_FRACTION_MAX && freedBytes >= fileBytes * FREED_FRACTION_MIN;
  return isWorthIt ? freedBytes : 0;
}
