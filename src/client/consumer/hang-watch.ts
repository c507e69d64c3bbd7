import { quote } from '../../model/errors.ts';
import { STUCK_AFTER_MS } from '../../model/consuming.ts';
import type { ReceivedMessage } from '../message.ts';
import type { Attempt } from './attempt.ts';
import type { Reporter } from './reporter.ts';

const LOOK_INTERVAL_MS = 500;

/** The handler's running calls, each with its first message. */
type Running = () => ReadonlyMap<Attempt, ReceivedMessage>;

/** Gives one notice for each call of the handler that hangs. It looks now and then, so calls pay for no timer. */
export class HangWatch {
  /** An ordermq broker tells its own, so that the notice and the broker's reports agree. */
  stuckAfterMs: number = STUCK_AFTER_MS;
  readonly #reporter: Reporter;
  /** `Infinity` once it has had its notice. */
  readonly #seenAtMs = new WeakMap<Attempt, number>();
  #timer: NodeJS.Timeout | undefined;

  constructor(reporter: Reporter) {
    this.#reporter = reporter;
  }

  start(running: Running): void {
    this.#timer = setInterval(() => this.#look(running), LOOK_INTERVAL_MS).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #look(running: Running): void {
    const nowMs = performance.now();
    for (const [attempt, { id, topic, key }] of running()) {
      const seenAtMs = this.#seenAtMs.get(attempt) ?? nowMs;
      const isStuck = nowMs - seenAtMs >= this.stuckAfterMs;
      this.#seenAtMs.set(attempt, isStuck ? Infinity : seenAtMs);
      if (!isStuck) continue;
      const place = `${quote(id)} of ${quote(topic)}${key === undefined ? '' : ` (key ${quote(key)})`}`;
      const seconds = Math.round((nowMs - seenAtMs) / 1000);
      const message = `The handler has had the message ${place} for ${seconds} s, and what is behind it waits until it returns`;
      this.#reporter.notice({ code: 'HANDLER_STUCK', message });
    }
  }
}
