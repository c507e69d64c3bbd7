import type { Logger } from 'pino';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { Keeping } from '../../core/messages/retention.ts';
import type { IndexEntry } from '../../model/log.ts';
import type { SealedSegment } from '../../store/sealed-segment.ts';
import type { Holders } from './disk-space.ts';
import { type CheckpointParts, EarlyCheckpoints } from './early-checkpoints.ts';
import { type FailureReporter, forEachApart, Job, yieldToEventLoop } from './job.ts';
import { type Demand, judgeInSteps } from './page-reader.ts';
import { raiseOffsets } from './queue-offsets.ts';
import { isMostlyFree } from './retention-policy.ts';

export interface RetentionParts extends CheckpointParts {
  readonly logger: Logger;
  readonly reportFailureOf: FailureReporter;
}

/** Per run. The oldest held segments are the likeliest to have been freed; the others take turns. */
const OLDEST_RECHECKS = 2;

/** Why a segment stayed. It need not be looked at again while the log ends at `atPosition`, and as much is kept. */
interface Hold {
  readonly holders: Holders;
  readonly keeping: Keeping;
  readonly atPosition: number | undefined;
}

/** Deletes old messages that no group needs. */
export class RetentionJob {
  readonly job: Job;
  readonly #parts: RetentionParts;
  readonly #checkpoints: EarlyCheckpoints;
  readonly #held = new WeakMap<SealedSegment, Hold>();
  readonly #reportGateFailure: (error: unknown) => void;
  #runCount = 0;

  constructor(parts: RetentionParts) {
    this.#parts = parts;
    this.#checkpoints = new EarlyCheckpoints(parts);
    this.#reportGateFailure = parts.reportFailureOf('Finding where a group stands');
    const steps = [
      () => parts.space.measure(),
      () => this.#retireDue(),
      () => parts.space.secureRoom(),
      () => this.#checkpoints.consider(),
    ];
    const run = (): Promise<void> => forEachApart(steps, (step) => this.job.isStopped || step());
    this.job = new Job(run, parts.reportFailureOf('Retention'));
  }

  async #retireDue(): Promise<void> {
    const { store, space, policy } = this.#parts;
    const { checkpointPosition } = store.end;
    const segments = store.sealedSegments.filter(({ end }) => end <= checkpointPosition);
    const turn = segments[this.#runCount++ % segments.length];
    let holders: Holders | undefined;
    let rechecks = 0;
    let isOver = false;
    await forEachApart(segments, async (segment) => {
      if (isOver || this.job.isStopped) return;
      const keeping = policy.keepingOf(segment.lastStoredAtMs);
      // Unfinished messages are dropped oldest first, or a key would be left with holes.
      if (!keeping) return void (isOver = policy.dropsUnfinished);
      const hold = this.#held.get(segment);
      const mayHaveChanged = hold?.atPosition !== store.catalog.end || hold.keeping !== keeping;
      const mayBeFree = !hold || (mayHaveChanged && (rechecks < OLDEST_RECHECKS || segment === turn));
      if (mayBeFree && (await this.#tryToRetire(segment, keeping))) return;
      rechecks++;
      const found = this.#held.get(segment)!.holders;
      if (found.groups.size + found.unreadTopics.size > 0) holders ??= found;
    }).finally(() => {
      space.holders = holders;
      space.hasOnlyHeldMessages = !holders;
    });
  }

  async #tryToRetire(segment: SealedSegment, keeping: Keeping): Promise<boolean> {
    const { store, state, log, space } = this.#parts;
    await yieldToEventLoop();
    const entries = (await store.catalog.entriesIn(segment))!;
    // A gate that cannot be dropped yet is no reason to keep a segment.
    await forEachApart(state.groups.subscriptions, async (subscription) => {
      if (subscription.topic?.record.gates.length) await raiseOffsets(store.catalog, subscription);
    }).catch(this.#reportGateFailure);
    if (keeping === 'nothing') await this.#expireUpTo(segment, entries);

    const needs = state.retention.needsOf(entries, keeping === 'nothing' ? 'unfinished' : keeping);
    const { entries: kept, groups, unreadTopics } = needs;
    const hold = (atPosition?: number): void =>
      void this.#held.set(segment, { holders: { groups, unreadTopics }, keeping, atPosition });
    hold(store.catalog.end);
    if (!isMostlyFree(needs, segment.fileBytes)) return false;
    // Should the rest fail, others may still be freed, and may make the room that this one lacks.
    hold();
    if (kept.length > 0 && !space.hasRoomForFile(needs.sizeBytes)) return false;

    if (keeping !== 'unread') this.#reportUnread(entries);
    state.retention.retire(segment, entries, kept);
    await log.durable();
    if (kept.length > 0) await space.clearForFile(needs.sizeBytes);
    await store.retire(segment, kept);
    await space.measure();
    return true;
  }

  /** A group that passes a message passes all before it, and a reset may have brought earlier ones back. */
  async #expireUpTo(segment: SealedSegment, entries: readonly IndexEntry[]): Promise<void> {
    const { store, state } = this.#parts;
    if (state.retention.needsOf(entries, 'unfinished').groups.size === 0) return;
    const generations = (): string =>
      [...state.groups.subscriptions].map(({ generation }) => generation).join();
    const before = generations();
    for (const due of store.sealedSegments.filter(({ start }) => start <= segment.start)) {
      if (!this.#mayBeUnfinished(due)) continue;
      const dueEntries = (await store.catalog.entriesIn(due))!;
      await this.#expire(dueEntries, () => generations() === before);
      if (generations() !== before) return;
    }
  }

  #mayBeUnfinished({ queues }: SealedSegment): boolean {
    return [...this.#parts.state.groups.subscriptions].some(
      ({ terms, topic, floorOf }) => terms.holdsLog && topic && queues.hasMessages(topic.id, floorOf),
    );
  }

  async #expire(entries: readonly IndexEntry[], areOldest: () => boolean): Promise<void> {
    const { state, store, logger } = this.#parts;
    const demand: Demand = {
      needsProperties: () => [...state.groups.subscriptions].some(({ filter }) => filter.needsProperties),
      isJudged: (entry) => state.retention.needsPropertiesOf(entry),
    };
    const losses = new Map<Subscription, number>();
    const steps = judgeInSteps(store, entries, demand, (some) => areOldest() && state.retention.expire(some));
    for await (const step of steps) {
      if (!step) break;
      for (const [subscription, count] of step)
        losses.set(subscription, (losses.get(subscription) ?? 0) + count);
    }
    for (const [{ group, topicName }, count] of losses) {
      logger.warn(
        { group, topic: topicName, count },
        'Retention dropped messages that a group had not finished',
      );
    }
  }

  #reportUnread(entries: readonly IndexEntry[]): void {
    const { state, logger } = this.#parts;
    for (const [topic, count] of state.retention.countUnread(entries))
      logger.warn({ topic, count }, 'Retention deleted messages that no group had read');
  }
}
