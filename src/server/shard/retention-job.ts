import type { Needs } from '../../core/retention.ts';
import type { IndexEntry } from '../../protocol/log.ts';
import type { SealedSegment } from '../../store/sealed-segment.ts';
import { breathe, Job } from './job.ts';
import { raiseOffsets } from './progress.ts';
import type { Shard } from './shard.ts';

/** A segment is rewritten around its needed messages once they take up no more than this share of it. */
const NEEDED_FRACTION_MAX = 0.5;
/** Per run. The oldest held segments are the likeliest to have been freed; the others take turns. */
const OLDEST_RECHECKS = 2;

/** Deletes old messages that no group needs. */
export class RetentionJob {
  readonly job: Job;
  readonly #shard: Shard;
  /** For each segment that was found to be needed: by whom, and where the log ended then. */
  readonly #held = new WeakMap<SealedSegment, { groups: Set<string>; atPosition: number }>();
  #runCount = 0;

  constructor(shard: Shard) {
    this.#shard = shard;
    this.job = new Job(() => this.#run(), shard.reportFailureOf('Retention'));
  }

  async #run(): Promise<void> {
    const { store, space, settings } = this.#shard;
    await space.measure();
    const segments = [...store.sealedSegments];
    const turn = segments[this.#runCount++ % segments.length];
    const holders = new Set<string>();
    let rechecks = 0;
    for (const segment of segments) {
      if (this.job.isStopped) return;
      if (!this.#isDue(segment.lastStoredAtMs)) {
        // Unfinished messages are dropped oldest first, or a key would be left with holes.
        if (settings.dropUnfinished) break;
        continue;
      }
      const held = this.#held.get(segment);
      const mayBeFree =
        !held || (held.atPosition !== store.catalog.end && (rechecks < OLDEST_RECHECKS || segment === turn));
      if (mayBeFree && (await this.#tryToRetire(segment))) continue;
      rechecks++;
      if (holders.size === 0) for (const group of this.#held.get(segment)?.groups ?? []) holders.add(group);
    }
    await this.#sealActiveIfDue();
    space.holders = holders.size > 0 ? holders : undefined;
    await space.restoreReserve();
  }

  #isDue(storedAtMs: number): boolean {
    const { store, space, settings, clock } = this.#shard;
    const { retentionMs, retentionBytes = Infinity } = settings;
    return (
      storedAtMs <= clock.wallMs() - retentionMs || store.sizeBytes > retentionBytes || space.isUnderPressure
    );
  }

  async #tryToRetire(segment: SealedSegment): Promise<boolean> {
    const { store, state, log, space } = this.#shard;
    await breathe();
    const entries = (await store.catalog.entriesIn(segment))!;
    if (segment.end > store.end.checkpointPosition) {
      // A restart would replay it. Without messages it is not worth a checkpoint ahead of time.
      if (entries.length === 0 || !this.#findKept(segment, entries)) return false;
      await log.checkpoint();
    }
    for (const subscription of state.groups.subscriptions) {
      if (subscription.topic?.record.gates.length) await raiseOffsets(this.#shard, subscription);
    }

    const kept = this.#findKept(segment, entries);
    if (!kept) return false;
    state.retention.retire(segment, entries, kept);
    await log.durable();
    try {
      await store.retire(segment, kept);
    } catch (error) {
      // Others may still be freed, and may make the room that this one lacked.
      this.#held.set(segment, { groups: new Set(), atPosition: store.catalog.end });
      this.#shard.reportFailureOf('Retention')(error);
      return false;
    }
    await space.measure();
    return true;
  }

  /** The messages to keep, unless they are so many that the segment stays as it is. */
  #findKept(segment: SealedSegment, entries: readonly IndexEntry[]): IndexEntry[] | undefined {
    const { state, store, settings, logger } = this.#shard;
    for (const [{ group, topicName }, count] of settings.dropUnfinished
      ? state.retention.expire(entries)
      : []) {
      logger.warn(
        { group, topic: topicName, count },
        'Retention dropped messages that a group had not finished',
      );
    }
    const needs = state.retention.needsOf(entries);
    if (isMostlyFree(needs, segment.fileBytes)) return needs.entries;
    this.#held.set(segment, { groups: needs.groups, atPosition: store.catalog.end });
    return undefined;
  }

  /** A quiet log may never fill its segment, and only sealed ones can be deleted. */
  async #sealActiveIfDue(): Promise<void> {
    const { store, state, log, settings, clock } = this.#shard;
    const active = store.activeSegment;
    if (active.index.rowCount === 0) return;
    const isOld = active.index.storedAtMs(0) <= clock.wallMs() - settings.retentionMs;
    if (!isOld) {
      if (!this.#isDue(Infinity) || active.fileBytes < settings.segmentBytes / 2) return;
      const needs = state.retention.needsOf((await store.catalog.entriesIn(active))!);
      if (!settings.dropUnfinished && !isMostlyFree(needs, active.fileBytes)) return;
    }
    await log.checkpoint();
  }
}

function isMostlyFree({ sizeBytes }: Needs, fileBytes: number): boolean {
  return sizeBytes <= fileBytes * NEEDED_FRACTION_MAX;
}
