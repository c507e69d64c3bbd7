import type { IndexEntry } from '../../model/log.ts';
import type { Selection } from '../groups/selection.ts';
import type { OffsetsRecord, QueueOffset, ResetRecord, TopicRecord } from '../records.ts';
import { closedGates, type Gate, markOf } from '../topics/gates.ts';
import type { Topic } from '../topics/topic.ts';

/** A group's committed offsets in one topic, and the resize gates that they have not opened. */
export class QueueOffsets {
  /** How often they have been reset. */
  generation = 0;
  readonly #selection: Selection;
  #offsets: (number | undefined)[] = [];
  /** Every pull asks for the closed gates, and finding them takes a pass over all queues. */
  #closed: { record: TopicRecord; minOffsetChanges: number; gates: (Gate | undefined)[] } | undefined;

  constructor(selection: Selection) {
    this.#selection = selection;
  }

  committed(queueId: number): number | undefined {
    return this.#offsets[queueId];
  }

  /** Everything below this offset is finished, or was gone before the group came. */
  readonly floorOf = (queueId: number): number =>
    this.#offsets[queueId] ?? this.#selection.topic?.minOffset(queueId) ?? 0;

  isFinished({ queueId, offset }: IndexEntry): boolean {
    return offset < this.floorOf(queueId);
  }

  /** How far back the group can go. Below the queue's minimum, retention has kept only what was unfinished. */
  lowest(queueId: number): number {
    return Math.min(this.floorOf(queueId), this.#selection.topic!.minOffset(queueId));
  }

  /** For each queue, the gate at which a consumer that commits offsets must wait. */
  closedGates(): readonly (Gate | undefined)[] {
    const { record, readQueueCount, minOffsetChanges } = this.#selection.topic!;
    if (this.#closed?.record !== record || this.#closed.minOffsetChanges !== minOffsetChanges) {
      const hasFinishedUpTo = (gate: Gate, queueId: number): boolean =>
        this.floorOf(queueId) >= markOf(gate, queueId);
      this.#closed = {
        record,
        minOffsetChanges,
        gates: closedGates(record.gates, readQueueCount, hasFinishedUpTo),
      };
    }
    return this.#closed.gates;
  }

  /** Whether these offsets could open or close a gate. */
  crossMark(offsets: readonly QueueOffset[]): boolean {
    return !!this.#selection.topic?.record.gates.some((gate) =>
      offsets.some(([id, offset]) => this.floorOf(id) >= markOf(gate, id) !== offset >= markOf(gate, id)),
    );
  }

  applyOffsets({ offsets }: OffsetsRecord): void {
    if (this.crossMark(offsets)) this.#closed = undefined;
    for (const [queueId, offset] of offsets) this.#offsets[queueId] = offset;
  }

  applyReset({ generation, offsets }: ResetRecord): void {
    this.generation = generation;
    this.#offsets = [...offsets];
    this.#closed = undefined;
  }

  applyNewQueues(topic: Topic, firstNewQueueId: number): void {
    for (const queueId of topic.queueIds.slice(firstNewQueueId))
      this.#offsets[queueId] ??= topic.minOffset(queueId);
  }

  *snapshot(): Generator<ResetRecord | OffsetsRecord> {
    const offsets = this.#offsets.flatMap((offset, id): QueueOffset[] =>
      offset === undefined ? [] : [[id, offset]],
    );
    yield { type: 'reset', generation: this.generation, offsets: [] };
    yield { type: 'offsets', offsets };
  }
}
