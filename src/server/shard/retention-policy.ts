// When a segment is due, and when enough of it is free.
import type { Clock } from '../../core/context.ts';
import type { Keeping, Needs } from '../../core/messages/retention.ts';
import type { Store } from '../../store/store.ts';
import type { Settings } from '../settings.ts';
import type { DiskSpace } from './disk-space.ts';

/** A segment is rewritten around its needed messages once they take up no more than this share of it. */
const NEEDED_FRACTION_MAX = 0.5;

type RetentionSettings = Pick<Settings, 'retentionMs' | 'retentionBytes' | 'dropUnfinished'>;

export class RetentionPolicy {
  readonly #settings: RetentionSettings;
  readonly #store: Store;
  readonly #space: DiskSpace;
  readonly #clock: Clock;

  constructor(settings: RetentionSettings, store: Store, space: DiskSpace, clock: Clock) {
    this.#settings = settings;
    this.#store = store;
    this.#space = space;
    this.#clock = clock;
  }

  get dropsUnfinished(): boolean {
    return this.#settings.dropUnfinished;
  }

  isOld(storedAtMs: number): boolean {
    return storedAtMs <= this.#clock.wallMs() - this.#settings.retentionMs;
  }

  /**
   * What must stay of a segment whose newest message is from this time, or nothing if it is not due. The operator
   * chose the age and the size. Nobody chose that the disk would fill, so that is no reason to lose a message.
   */
  keepingOf(storedAtMs: number): Keeping | undefined {
    const isPastRetention =
      this.isOld(storedAtMs) || this.#store.sizeBytes > (this.#settings.retentionBytes ?? Infinity);
    if (!isPastRetention && !this.#space.isUnderPressure) return undefined;
    if (this.dropsUnfinished) return 'nothing';
    return isPastRetention ? 'unfinished' : 'unread';
  }
}

export function isMostlyFree({ sizeBytes }: Needs, fileBytes: number): boolean {
  return sizeBytes <= fileBytes * NEEDED_FRACTION_MAX;
}
