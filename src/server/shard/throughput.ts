// What has gone in and out since this broker began to lead the shard. Nothing here is stored.
import type { Clock } from '../../core/context.ts';
import type { Subscription } from '../../core/groups/subscription.ts';
import type { Topic } from '../../core/topics/topic.ts';
import { Meter, type Reading, type Window } from './meter.ts';

/** The upper bounds of `Throughput.sendsByWait`. Its last place is for all longer waits. */
const WAIT_BOUNDS_MS = [1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000, Infinity];

const IDLE = new Meter();

/** A meter for the whole shard, and one for each subject that has had an event. */
class Meters<Subject extends object> {
  readonly #all = new Meter();
  readonly #bySubject = new WeakMap<Subject, Meter>();
  readonly #uptimeMs: () => number;

  constructor(uptimeMs: () => number) {
    this.#uptimeMs = uptimeMs;
  }

  get total(): Meter['total'] {
    return this.#all.total;
  }

  add(subject: Subject, messages: number, bytes: number): void {
    const nowMs = this.#uptimeMs();
    if (!this.#bySubject.has(subject)) this.#bySubject.set(subject, new Meter());
    this.#bySubject.get(subject)!.add(nowMs, messages, bytes);
    this.#all.add(nowMs, messages, bytes);
  }

  totalOf(subject: Subject): Meter['total'] {
    return (this.#bySubject.get(subject) ?? IDLE).total;
  }

  ofShard(window: Window): Reading {
    return this.#all.read(this.#uptimeMs(), window);
  }

  /** One that does not exist has had no events. */
  of(subject: Subject | undefined, window: Window): Reading {
    return ((subject && this.#bySubject.get(subject)) ?? IDLE).read(this.#uptimeMs(), window);
  }
}

interface Totals {
  readonly sent: number;
  readonly delivered: number;
}

export class Throughput {
  readonly startedAtMs: number;
  /** What producers have sent, be it held back or not. */
  readonly sent: Meters<Topic>;
  /** What producers have sent again, and was not stored again. */
  readonly repeated: Meters<Topic>;
  /** Repeats included. A read that found nothing is an event of `missed`. */
  readonly delivered: Meters<Subscription>;
  readonly missed: Meter = new Meter();
  /** What stock consumers have handed back. */
  readonly returned: Meters<Subscription>;
  /** Sends, by how long the first one in their batch of the log waited to be durable. */
  readonly sendsByWait: number[] = WAIT_BOUNDS_MS.map(() => 0);
  longestWaitMs = 0;
  readonly #clock: Clock;
  readonly #startedAtSteadyMs: number;
  readonly #pulledUntil = new WeakMap<Subscription, { generation: number; offsets: number[] }>();
  #batch: { durable: Promise<void>; sends: number } | undefined;
  #midnights = { nextAtMs: 0, today: { sent: 0, delivered: 0 }, yesterday: { sent: 0, delivered: 0 } };

  constructor(clock: Clock) {
    this.#clock = clock;
    this.startedAtMs = clock.wallMs();
    this.#startedAtSteadyMs = clock.steadyMs();
    this.sent = new Meters(this.uptimeMs);
    this.repeated = new Meters(this.uptimeMs);
    this.delivered = new Meters(this.uptimeMs);
    this.returned = new Meters(this.uptimeMs);
  }

  readonly uptimeMs = (): number => this.#clock.steadyMs() - this.#startedAtSteadyMs;

  /** The totals as they were when this day and the one before began, in the broker's time zone. */
  get atMidnight(): { today: Totals; yesterday: Totals } {
    return this.#midnights;
  }

  /** `durable` is the log's promise, which all the sends in one of its batches share. */
  noteSent(topic: Topic, messages: number, bytes: number, durable: Promise<void>): void {
    this.sent.add(topic, messages, bytes);
    if (this.#batch?.durable === durable) {
      this.#batch.sends++;
      return;
    }
    const batch = (this.#batch = { durable, sends: 1 });
    const sentAtMs = this.uptimeMs();
    durable.then(
      () => this.#noteWait(batch.sends, this.uptimeMs() - sentAtMs),
      // The log reports its own failure.
      () => {},
    );
  }

  noteMissed(): void {
    this.missed.add(this.uptimeMs(), 0, 0);
  }

  notePulled(subscription: Subscription, queueId: number, nextOffset: number): void {
    const { generation } = subscription;
    if (this.#pulledUntil.get(subscription)?.generation !== generation)
      this.#pulledUntil.set(subscription, { generation, offsets: [] });
    this.#pulledUntil.get(subscription)!.offsets[queueId] = nextOffset;
  }

  /** Where the group's last pull of a queue ended, unless it has been reset since. */
  pulledUntil(subscription: Subscription, queueId: number): number | undefined {
    const pulled = this.#pulledUntil.get(subscription);
    return pulled?.generation === subscription.generation ? pulled.offsets[queueId] : undefined;
  }

  tick(): void {
    const { nextAtMs, today } = this.#midnights;
    const nowMs = this.#clock.wallMs();
    if (nowMs < nextAtMs) return;
    this.#midnights = {
      nextAtMs: new Date(nowMs).setHours(24, 0, 0, 0),
      today: nextAtMs ? { sent: this.sent.total.messages, delivered: this.delivered.total.messages } : today,
      yesterday: today,
    };
  }

  #noteWait(sends: number, waitMs: number): void {
    this.sendsByWait[WAIT_BOUNDS_MS.findIndex((boundMs) => waitMs < boundMs)]! += sends;
    this.longestWaitMs = Math.max(this.longestWaitMs, waitMs);
  }
}
