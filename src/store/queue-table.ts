import { firstIndex } from './binary-search.ts';

const QUEUE_IDS = 2 ** 16;

/** One number for a topic and one of its queues. A topic's queues sort together. */
export const queueKeyOf = (topicId: number, queueId: number): number => topicId * QUEUE_IDS + queueId;
export const topicIdOf = (queueKey: number): number => Math.floor(queueKey / QUEUE_IDS);

/** Which queues a segment has messages of, and the offset after each one's last. */
export class QueueTable {
  /** Pairs of queue key and end offset, sorted: sixteen bytes a queue, as every segment keeps one in memory. */
  readonly pairs: Float64Array;
  #topicIds: number[] | undefined;

  constructor(pairs: Float64Array) {
    this.pairs = pairs;
  }

  static of(endOffsets: Iterable<[queueKey: number, endOffset: number]>): QueueTable {
    return new QueueTable(Float64Array.from([...endOffsets].sort(([a], [b]) => a - b).flat()));
  }

  *[Symbol.iterator](): Generator<[queueKey: number, endOffset: number]> {
    for (let at = 0; at < this.pairs.length; at += 2) yield [this.pairs[at]!, this.pairs[at + 1]!];
  }

  get topicIds(): readonly number[] {
    return (this.#topicIds ??= [...new Set([...this].map(([queueKey]) => topicIdOf(queueKey)))]);
  }

  endOffset(queueKey: number): number | undefined {
    const at = this.#seek(queueKey);
    return this.pairs[at] === queueKey ? this.pairs[at + 1] : undefined;
  }

  /** Whether the topic has a message at or above its queue's floor. */
  hasMessages(topicId: number, floorOf: (queueId: number) => number): boolean {
    const first = queueKeyOf(topicId, 0);
    for (let at = this.#seek(first); at < this.pairs.length && this.pairs[at]! < first + QUEUE_IDS; at += 2) {
      if (this.pairs[at + 1]! > floorOf(this.pairs[at]! - first)) return true;
    }
    return false;
  }

  #seek(queueKey: number): number {
    return 2 * firstIndex(this.pairs.length / 2, (index) => this.pairs[2 * index]! >= queueKey);
  }
}
