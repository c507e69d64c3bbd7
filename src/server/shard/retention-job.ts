import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import type { Subscription } from '../../core/groups/subscription.ts';
import { type Keeping, keepingFor, type Keepings } from '../../core/messages/retention.ts';
import type { IndexEntry } from '../../model/log.ts';
import type { SealedSegment } from '../../store/sealed-segment.ts';
import type { Holders } from './disk-space.ts';
import { type CheckpointParts, EarlyCheckpoints } from './early-checkpoints.ts';
import { type FailureReporter, forEachApart, Job, yieldToEventLoop } from './job.ts';
import { type Demand, judgeInSteps } from './page-reader.ts';
import { raiseOffsets } from './queue-offsets.ts';
import { freedBytesOf, isDue } from './retention-policy.ts';

export interface RetentionParts extends CheckpointParts {
  readonly logger: Logger;
  readonly reportFailureOf: FailureReporter;
}

/** Per run. The oldest held segments are the likeliest to have been freed; the others take turns. */
const OLDEST_RECHECKS = 2;

/** Why a segment stayed. It need not be looked at again while the log ends at `atPosition`, and as much is kept. */
interface Hold {
  readonly holders: Holders;
  readonly keepings: Keepings;
  readonly atPosition: number | undefined;
  /** Too little of it is due, so nothing that groups do can free it. */
  readonly isMostlyYoung: boolean;
}

/** A sealed segment, and the time that its age is counted from. */
interface Candidate {
  readonly segment: SealedSegment;
  readonly storedAtMs: number;
}

/** Deletes old messages that no group needs. */
export class RetentionJob {
  readonly job: Job;
  readonly #parts: RetentionParts;
  readonly #checkpoints: EarlyCheckpoints;
  readonly #held = new WeakMap<SealedSegment, Hold>();
  readonly #reportGateFailure: (error: unknown) => void;
  #runCount = 0;
  #wasOverLimit = false;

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
    const { store, space } = this.#parts;
    const { due, youngBytes } = this.#survey();
    this.#reportSizeLimit(youngBytes);
    const turn = due[this.#runCount++ % due.length];
    let holders: Holders | undefined;
    let rechecks = 0;
    await forEachApart(due, async (candidate) => {
      const { segment } = candidate;
      const keepings = this.#keepingsOf(candidate);
      if (this.job.isStopped || !isDue(segment, keepings)) return;
      const hold = this.#held.get(segment);
      const mayHaveChanged =
        hold?.atPosition !== store.catalog.end || !isDeepStrictEqual(hold.keepings, keepings);
      const mayBeFree = !hold || (mayHaveChanged && (rechecks < OLDEST_RECHECKS || candidate === turn));
      if (mayBeFree && (await this.#tryToRetire(candidate))) return;
      const found = this.#held.get(segment);
      if (!found || found.isMostlyYoung) return;
      rechecks++;
      if (found.holders.groups.size + found.holders.unreadTopics.size > 0) holders ??= found.holders;
    }).finally(() => {
      space.holders = holders;
      space.hasOnlyHeldMessages = !holders;
    });
  }

  /** Reads no index. `youngBytes`: of the segments that stay only because their topics' own retention says so. */
  #survey(): { due: Candidate[]; youngBytes: number } {
    const { store, policy } = this.#parts;
    const { checkpointPosition } = store.end;
    const due: Candidate[] = [];
    let youngBytes = 0;
    let storedAtMs = 0;
    for (const segment of store.sealedSegments.filter(({ end }) => end <= checkpointPosition)) {
      // Unfinished messages are dropped oldest first, whatever the clock did, or a key would be left with holes.
      storedAtMs = Math.max(segment.lastStoredAtMs, policy.dropsUnfinished ? storedAtMs : 0);
      const keepings = this.#keepingsOf({ segment, storedAtMs });
      const hold = this.#held.get(segment);
      const isSettled = hold?.isMostlyYoung && isDeepStrictEqual(hold.keepings, keepings);
      if (!isSettled && isDue(segment, keepings)) due.push({ segment, storedAtMs });
      else if (keepings.general !== 'all') youngBytes += segment.fileBytes;
    }
    return { due, youngBytes };
  }

  /** An operator may lengthen a retention during any wait, so whatever acts on this asks anew. */
  #keepingsOf({ segment, storedAtMs }: Candidate): Keepings {
    return this.#parts.policy.keepingsOf(segment.queues.topicIds, storedAtMs);
  }

  async #tryToRetire(candidate: Candidate): Promise<boolean> {
    const { store, state, log, space, policy } = this.#parts;
    const { segment } = candidate;
    await yieldToEventLoop();
    const entries = (await store.catalog.entriesIn(segment))!;
    // A gate that cannot be dropped yet is no reason to keep a segment.
    await forEachApart(state.groups.subscriptions, async (subscription) => {
      if (subscription.topic?.record.gates.length) await raiseOffsets(store.catalog, subscription);
    }).catch(this.#reportGateFailure);
    if (policy.dropsUnfinished) await this.#expireUpTo(candidate, entries);

    const keepings = this.#keepingsOf(candidate);
    if (!isDue(segment, keepings)) return false;
    const needs = state.retention.needsOf(entries, sparingUnfinished(keepings));
    const { entries: kept, groups, unreadTopics, youngBytes, neededBytes } = needs;
    const holders = { groups, unreadTopics };
    const isMostlyYoung =
      youngBytes > 0 && freedBytesOf({ youngBytes, neededBytes: 0 }, segment.fileBytes) === 0;
    const hold = (atPosition?: number): void =>
      void this.#held.set(segment, { holders, keepings, atPosition, isMostlyYoung });
    hold(store.catalog.end);
    if (kept.length > 0 && freedBytesOf(needs, segment.fileBytes) === 0) return false;
    // Should the rest fail, others may still be freed, and may make the room that this one lacks.
    hold();
    const keptBytes = youngBytes + neededBytes;
    if (kept.length > 0 && !space.hasRoomForFile(keptBytes)) return false;

    this.#reportUnread(entries, keepings);
    state.retention.retire(segment, entries, kept, keepings.general === 'all');
    await log.durable();
    if (kept.length > 0) await space.clearForFile(keptBytes);
    await store.retire(segment, kept);
    await space.measure();
    return true;
  }

  /** A group that passes a message passes all before it, and a reset may have brought earlier ones back. */
  async #expireUpTo(candidate: Candidate, entries: readonly IndexEntry[]): Promise<void> {
    const { store, state } = this.#parts;
    if (state.retention.needsOf(entries, sparingUnfinished(this.#keepingsOf(candidate))).groups.size === 0)
      return;
    const generations = (): string =>
      [...state.groups.subscriptions].map(({ generation }) => generation).join();
    const before = generations();
    for (const segment of store.sealedSegments.filter(({ start }) => start <= candidate.segment.start)) {
      const earlier = { ...candidate, segment };
      if (!this.#mayBeUnfinished(segment) || !isDue(segment, this.#keepingsOf(earlier))) continue;
      const earlierEntries = (await store.catalog.entriesIn(segment))!;
      await this.#expire(earlier, earlierEntries, () => generations() === before);
      if (generations() !== before) return;
    }
  }

  #mayBeUnfinished({ queues }: SealedSegment): boolean {
    return [...this.#parts.state.groups.subscriptions].some(
      ({ terms, topic, floorOf }) => terms.holdsLog && topic && queues.hasMessages(topic.id, floorOf),
    );
  }

  async #expire(
    candidate: Candidate,
    entries: readonly IndexEntry[],
    areOldest: () => boolean,
  ): Promise<void> {
    const { state, store, logger } = this.#parts;
    const demand: Demand = {
      needsProperties: () => [...state.groups.subscriptions].some(({ filter }) => filter.needsProperties),
      isJudged: (entry) => state.retention.needsPropertiesOf(entry),
    };
    const losses = new Map<Subscription, number>();
    const steps = judgeInSteps(store, entries, demand, (some) => {
      const keepings = this.#keepingsOf(candidate);
      const due = some.filter((entry) => keepingFor(keepings, entry) === 'nothing');
      return areOldest() && state.retention.expire(due);
    });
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

  #reportUnread(entries: readonly IndexEntry[], keepings: Keepings): void {
    const { state, logger } = this.#parts;
    const due = entries.filter((entry) => ['nothing', 'unfinished'].includes(keepingFor(keepings, entry)));
    for (const [topic, count] of state.retention.countUnread(due))
      logger.warn({ topic, count }, 'Retention deleted messages that no group had read');
  }

  #reportSizeLimit(youngBytes: number): void {
    const { state, policy, logger } = this.#parts;
    const isOverLimit = youngBytes > policy.sizeLimitBytes;
    if (isOverLimit && !this.#wasOverLimit) {
      logger.warn(
        { topics: state.retention.topicsWithOwnRetention(), sizeBytes: youngBytes },
        'Topics with a retention of their own keep the log over retentionBytes, so the others keep no finished message',
      );
    }
    this.#wasOverLimit = isOverLimit;
  }
}

/** What a group has not finished goes only by way of `expire`, which counts it. */
function sparingUnfinished(keepings: Keepings): (entry: IndexEntry) => Keeping {
  return (entry) => {
    const keeping = keepingFor(keepings, entry);
    return keeping === 'nothing' ? 'unfinished' : keeping;
  };
}
