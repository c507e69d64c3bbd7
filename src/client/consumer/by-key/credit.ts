import { LIMITS } from '../../../model/limits.ts';
import { BUFFER_BYTES_MAX } from '../session.ts';

/** How much work a slot should have in hand: enough to hide a round trip, and little for others to wait on. */
const WORK_PER_SLOT_MS = 100;
const RUN_MESSAGES_MAX = 1024;
/** One delivery to work on, and one on its way. */
const HELD_MESSAGES_MAX = 2 * LIMITS.readMessages;
/** The weight of the latest message in the average time. */
const SMOOTHING = 1 / 8;

export interface Allowance {
  readonly maxMessages: number;
  readonly maxBytes: number;
  readonly maxRun: number;
}

/** How much one consumer may ask of its shards. It starts at one message a slot, and follows the handler. */
export class Credit {
  readonly #concurrency: number;
  readonly #waiting: (() => void)[] = [];
  #averageMs = WORK_PER_SLOT_MS;
  #runs = 0;
  #messages = 0;
  #bytes = 0;
  #stuckSlots = 0;

  constructor(concurrency: number) {
    this.#concurrency = concurrency;
  }

  /** Nothing, unless a fetch is worth its cost: a slot has no run, or a quarter of the buffer is free. */
  get allowance(): Allowance | undefined {
    const slots = this.#concurrency - this.#stuckSlots;
    const perSlot = Math.max(1, Math.min(RUN_MESSAGES_MAX, Math.floor(WORK_PER_SLOT_MS / this.#averageMs)));
    const messagesMax = Math.min(slots * perSlot, Math.max(slots, HELD_MESSAGES_MAX));
    const room = messagesMax - this.#messages;
    if (room < 1 || this.#bytes >= BUFFER_BYTES_MAX) return undefined;
    if (this.#runs >= slots && room < messagesMax / 4) return undefined;
    return {
      maxMessages: Math.min(room, LIMITS.readMessages),
      maxBytes: Math.min(BUFFER_BYTES_MAX - this.#bytes, LIMITS.readBytes),
      maxRun: perSlot,
    };
  }

  /** Calls `notify` once, when there is next an allowance. */
  whenAllowed(notify: () => void): void {
    if (!this.#waiting.includes(notify)) this.#waiting.push(notify);
  }

  /** Counts what is held. Amounts are negative when it is finished or given back. */
  add(runs: number, messages: number, bytes: number): void {
    this.#runs += runs;
    this.#messages += messages;
    this.#bytes += bytes;
    if (this.#waiting.length > 0 && this.allowance) for (const notify of this.#waiting.splice(0)) notify();
  }

  /** Counts slots whose handler has outlasted its run. Nothing is fetched for them. */
  addStuckSlots(slots: number): void {
    this.#stuckSlots += slots;
    this.add(0, 0, 0);
  }

  observe(tookMs: number): void {
    this.#averageMs += (tookMs - this.#averageMs) * SMOOTHING;
  }
}
