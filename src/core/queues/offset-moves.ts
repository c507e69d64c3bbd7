import type { SubscriptionLog } from '../groups/subscription-log.ts';
import type { MoveRecord } from '../records.ts';
import type { QueueOffsets } from './queue-offsets.ts';

/**
 * The queues whose offset the broker has moved by itself. A stock client keeps a position and a cache of its own,
 * and its requests do not say which move they follow, so it is not believed until it has shown that it knows:
 *
 * - `pending`: no stock client has gone to the new offset. Their pulls and commits are from before.
 * - `unconfirmed`: one pulls from there, but may still repeat its last commit from before.
 */
export class OffsetMoves {
  readonly #log: SubscriptionLog;
  readonly #offsets: QueueOffsets;
  readonly #stages = new Map<number, Stage>();
  /** Not stored, since it is only compared with what connections have been told. */
  readonly #positions = new Map<number, number>();
  /** By queue, and not stored: no stock client can have been led beyond this offset. */
  #reach: number[] = [];

  constructor(log: SubscriptionLog, offsets: QueueOffsets) {
    this.#log = log;
    this.#offsets = offsets;
  }

  stageOf(queueId: number): Stage | undefined {
    return this.#stages.get(queueId);
  }

  /** Whether the queue's offset was moved after the log had reached this position. */
  hasMovedSince(queueId: number, position: number): boolean {
    return (this.#positions.get(queueId) ?? -1) >= position;
  }

  begin(queueIds: number[]): void {
    for (const queueId of queueIds) this.#positions.set(queueId, this.#log.nextPosition);
    this.#log.commit(recordOf(queueIds, 'pending'));
  }

  /** Begins to lead, after a replay. */
  start(nextOffsets: number[]): void {
    this.#reach = nextOffsets;
  }

  reachOf(queueId: number): number {
    return this.#reach[queueId] ?? 0;
  }

  noteServed(queueId: number, nextOffset: number): void {
    this.#reach[queueId] = Math.max(this.reachOf(queueId), nextOffset);
  }

  /** A consumer that goes by the group's offset, and is further than this log has led it, outlived a rollback. */
  beginIfUnreached(queueId: number, offset: number): void {
    const reach = Math.max(this.#reach[queueId] ?? 0, this.#offsets.committed(queueId) ?? Infinity);
    if (offset > reach && this.stageOf(queueId) !== 'pending') this.begin([queueId]);
  }

  /** Without a stage, the queue's consumers are believed again. */
  setStage(queueId: number, stage: Stage | undefined): void {
    if (this.stageOf(queueId) !== stage) this.#log.commit(recordOf([queueId], stage));
  }

  apply({ queueIds, isPending, isUnconfirmed }: MoveRecord): void {
    for (const queueId of queueIds) {
      if (isPending || isUnconfirmed) this.#stages.set(queueId, isPending ? 'pending' : 'unconfirmed');
      else this.#stages.delete(queueId);
    }
  }

  *snapshot(): Generator<MoveRecord> {
    for (const stage of ['pending', 'unconfirmed'] as const) {
      const queueIds = [...this.#stages.keys()].filter((queueId) => this.stageOf(queueId) === stage);
      if (queueIds.length > 0)
        yield recordOf(
          queueIds.sort((a, b) => a - b),
          stage,
        );
    }
  }
}

type Stage = 'pending' | 'unconfirmed';

function recordOf(queueIds: number[], stage: Stage | undefined): MoveRecord {
  const isUnconfirmed = stage === 'unconfirmed' || undefined;
  return { type: 'resetPending', queueIds, isPending: stage === 'pending', isUnconfirmed };
}
