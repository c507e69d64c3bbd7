/**
 * A moment at which keys may have changed queues, though only among queues that are equal modulo `modulus`.
 * To keep them in order, a group gets nothing past a queue's mark until that whole class has reached its own.
 */
export interface Gate {
  readonly position: number;
  readonly modulus: number;
  /** The topic's size before the resize that this gate belongs to. */
  readonly fromQueueCount: number;
  /** Each queue's end at that moment. A queue that came later has the mark 0. */
  readonly marks: readonly number[];
}

export const markOf = (gate: Gate, queueId: number): number => gate.marks[queueId] ?? 0;

/**
 * For each queue, the first gate that is closed to a group, if any. A queue that waits at one gate has
 * reached no later one, even if it has no messages between them: an idle key could overtake itself.
 */
export function closedGates(
  gates: readonly Gate[],
  queueCount: number,
  hasFinishedUpTo: (gate: Gate, queueId: number) => boolean,
): (Gate | undefined)[] {
  const closed: (Gate | undefined)[] = [];
  for (const gate of gates) {
    const lateClasses = new Set<number>();
    for (let queueId = 0; queueId < queueCount; queueId++) {
      if (closed[queueId] || !hasFinishedUpTo(gate, queueId)) lateClasses.add(queueId % gate.modulus);
    }
    for (let queueId = 0; queueId < queueCount; queueId++) {
      if (lateClasses.has(queueId % gate.modulus)) closed[queueId] ??= gate;
    }
  }
  return closed;
}
