import type { QueueCommit } from '../../model/consuming.ts';
import type { Selection } from '../groups/selection.ts';
import type { Lock, QueueLocks } from './queue-locks.ts';
import type { QueueOffsets } from './queue-offsets.ts';

/** How many former holders of one queue can still be heard. */
const LAPSES_MAX = 8;

/** A lock whose lease ran out. */
interface Lapse {
  readonly lock: Lock;
  /** Where the queue stood. Once it has moved, its former holder has no news. */
  readonly generation: number;
  floor: number;
  isOvertaken: boolean;
  offset: number;
}

type CommitOffset = (queueId: number, offset: number) => void;

/** What `LateAcks` does for lanes, under `ordering: 'queue'`. */
export class LateCommits {
  readonly #selection: Selection;
  readonly #offsets: QueueOffsets;
  readonly #locks: QueueLocks;
  readonly #commitOffset: CommitOffset;
  readonly #lapses = new Map<number, Lapse[]>();

  constructor(selection: Selection, offsets: QueueOffsets, locks: QueueLocks, commitOffset: CommitOffset) {
    this.#selection = selection;
    this.#offsets = offsets;
    this.#locks = locks;
    this.#commitOffset = commitOffset;
  }

  /** For the locks of a member whose lease has run out. */
  noteLapsed(locks: readonly Lock[]): void {
    const { generation, floorOf } = this.#offsets;
    for (const lock of locks) {
      const floor = floorOf(lock.queueId);
      const lapse = { lock, generation, floor, isOvertaken: false, offset: floor };
      this.#lapses.set(lock.queueId, [...this.#lapsesOf(lock.queueId), lapse].slice(-LAPSES_MAX));
      this.#count(lock.queueId);
    }
  }

  noteTaken(queueId: number): void {
    for (const lapse of this.#lapses.get(queueId) ?? []) lapse.isOvertaken = true;
  }

  settle(memberId: string, commits: readonly QueueCommit[]): void {
    for (const { queueId, epoch, offset } of commits) {
      const lapse = this.#lapsesOf(queueId).find(
        ({ lock }) => lock.epoch === epoch && lock.holder === memberId,
      );
      if (!lapse || offset > this.#selection.topic!.nextOffset(queueId)) continue;
      lapse.offset = offset;
      if (!this.#locks.on(queueId)) this.#count(queueId);
    }
  }

  #count(queueId: number): void {
    const lapse = this.#lapsesOf(queueId).findLast(({ offset, floor }) => offset > floor);
    if (!lapse || !this.#selection.topic?.hasQueue(queueId)) return;
    this.#commitOffset(queueId, lapse.isOvertaken ? lapse.floor + 1 : lapse.offset);
    if (!lapse.isOvertaken) lapse.floor = lapse.offset;
  }

  #lapsesOf(queueId: number): Lapse[] {
    const { generation, floorOf } = this.#offsets;
    const isCurrent = (lapse: Lapse): boolean =>
      lapse.generation === generation && lapse.floor === floorOf(queueId);
    return (this.#lapses.get(queueId) ?? []).filter(isCurrent);
  }
}
