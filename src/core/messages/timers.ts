import Heap from 'tinyqueue';
import type { Context } from '../context.ts';
import { checkLimit, type Purpose } from '../limits.ts';
import type { TimerRecord } from '../records.ts';

const byDueTime = (a: TimerRecord, b: TimerRecord): number =>
  a.dueAtMs - b.dueAtMs || a.position - b.position;

/** The delayed messages that are waiting. Those with one due time keep the order they were sent in. */
export class Timers {
  readonly #context: Context;
  readonly #byPosition = new Map<number, TimerRecord>();
  /** May still have timers that are done. */
  readonly #upcoming = new Heap<TimerRecord>([], byDueTime);
  readonly #setAside = new WeakSet<TimerRecord>();

  constructor(context: Context) {
    this.#context = context;
  }

  has(position: number): boolean {
    return this.#byPosition.has(position);
  }

  at(position: number): TimerRecord | undefined {
    return this.#byPosition.get(position);
  }

  /** Whether a message must wait. One that is due already does, behind any that were due no later. */
  holds(dueAtMs: number, nowMs: number): boolean {
    return dueAtMs > nowMs || (this.#upcoming.peek()?.dueAtMs ?? Infinity) <= dueAtMs;
  }

  countFor(topicId: number): number {
    let count = 0;
    for (const timer of this.#byPosition.values()) if (timer.topicId === topicId) count++;
    return count;
  }

  checkRoomFor(added: number, purpose?: Purpose): void {
    if (added > 0) checkLimit('delayed messages', this.#byPosition.size + added, purpose);
  }

  /** The first timers that are due, in order. They stay until each is `finish`ed. */
  due(bytesMax: number): TimerRecord[] {
    const nowMs = this.#context.clock.wallMs();
    const due: TimerRecord[] = [];
    for (let bytes = 0; bytes < bytesMax && (this.#upcoming.peek()?.dueAtMs ?? Infinity) <= nowMs;) {
      const timer = this.#upcoming.pop()!;
      if (!this.has(timer.position) || this.#setAside.has(timer)) continue;
      due.push(timer);
      bytes += timer.sizeBytes;
    }
    for (const timer of due) this.#upcoming.push(timer);
    return due;
  }

  /** Its message cannot be delivered. It is kept, and tried again after a restart. */
  setAside(timer: TimerRecord): void {
    this.#setAside.add(timer);
  }

  finish({ position }: TimerRecord): void {
    this.#context.commit({ type: 'timerDone', position });
  }

  applyTimer(record: TimerRecord): void {
    this.#byPosition.set(record.position, record);
    this.#upcoming.push(record);
  }

  applyDone(position: number): void {
    this.#byPosition.delete(position);
    while (this.#upcoming.length > 0 && !this.has(this.#upcoming.peek()!.position)) this.#upcoming.pop();
  }

  applyTopicDeleted(topicId: number): void {
    for (const timer of this.#byPosition.values())
      if (timer.topicId === topicId) this.applyDone(timer.position);
  }

  snapshot(): Iterable<TimerRecord> {
    return this.#byPosition.values();
  }
}
