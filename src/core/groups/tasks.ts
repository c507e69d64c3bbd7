import type { TaskProgress, TaskRecord } from '../records.ts';
import type { SubscriptionLog } from './subscription-log.ts';

/** A step is repeated within seconds, so only the tasks that moved last matter. */
const TASKS_MAX = 64;
const NOT_BEGUN: TaskProgress = { next: 0, count: 0, left: 0 };

/**
 * How far operators' bulk work has got, by a random id that its caller chose. Each step logs this with its
 * changes, so one that is repeated, at this leader or the next, goes on where the last ended and counts truly.
 */
export class Tasks {
  readonly #log: SubscriptionLog;
  readonly #progress = new Map<string, TaskProgress>();

  constructor(log: SubscriptionLog) {
    this.#log = log;
  }

  /** The same object until the task advances, which tells after a wait that no other request has. */
  progressOf(id: string): TaskProgress {
    return this.#progress.get(id) ?? NOT_BEGUN;
  }

  /** `count` and `left` are the step's own. */
  advance(id: string, { next, count, left }: TaskProgress): TaskProgress {
    const before = this.progressOf(id);
    this.#log.commit({ type: 'task', id, next, count: before.count + count, left: before.left + left });
    return this.progressOf(id);
  }

  apply({ id, next, count, left }: TaskRecord): void {
    this.#progress.delete(id);
    this.#progress.set(id, { next, count, left });
    const [oldest] = this.#progress.keys();
    if (this.#progress.size > TASKS_MAX) this.#progress.delete(oldest!);
  }

  *snapshot(): Generator<TaskRecord> {
    for (const [id, progress] of this.#progress) yield { type: 'task', id, ...progress };
  }
}
