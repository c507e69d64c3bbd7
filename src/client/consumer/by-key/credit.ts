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

/** One session, as the function that wakes its fetching. */
type Asker = () => void;

/** How much one consumer may ask of its topics and shards. It starts at one message a slot, and follows the handler. */
export class Credit {
  /** How many messages the handlers can have at once. Below, a batch has a slot for each. */
  readonly #slots: number;
  readonly #batchMessages: number;
  readonly #topicCount: number;
  readonly #waiting = new Set<Asker>();
  /** Those whose last fetch brought all that it asked for. */
  readonly #backlogged = new Set<Asker>();
  /** While there are any, only the first may ask. */
  readonly #turns = new Set<Asker>();
  #averageMs = WORK_PER_SLOT_MS;
  #runs = 0;
  #messages = 0;
  #bytes = 0;
  #stuckSlots = 0;

  constructor(concurrency: number, batchMessages: number, topicCount: number) {
    this.#slots = concurrency * batchMessages;
    this.#batchMessages = batchMessages;
    this.#topicCount = topicCount;
  }

  allowanceOf(asker: Asker): Allowance | undefined {
    const [first = asker] = this.#turns;
    return first === asker ? this.#allowance : undefined;
  }

  /** When all ask at once and handlers are slow, the same one may always be answered first, and take every slot. */
  claimTurn(asker: Asker): void {
    this.#turns.add(asker);
  }

  endTurn(asker: Asker): void {
    if (this.#turns.delete(asker)) this.#wake();
  }

  noteBacklog(asker: Asker, hasBacklog: boolean): void {
    if (hasBacklog) this.#backlogged.add(asker);
    else this.#backlogged.delete(asker);
  }

  /** Nothing is kept for one that has ended, or cannot reach its shard. */
  forget(asker: Asker): void {
    this.#backlogged.delete(asker);
    this.endTurn(asker);
  }

  /** Nothing, unless a fetch is worth its cost: a slot has no run, or a quarter of the buffer is free. */
  get #allowance(): Allowance | undefined {
    const slots = this.#slots - this.#stuckSlots;
    const perSlot = Math.max(1, Math.min(RUN_MESSAGES_MAX, Math.floor(WORK_PER_SLOT_MS / this.#averageMs)));
    const messagesMax = Math.min(slots * perSlot, Math.max(slots, HELD_MESSAGES_MAX));
    const room = messagesMax - this.#messages;
    if (room < 1 || this.#bytes >= BUFFER_BYTES_MAX) return undefined;
    if (this.#runs >= slots && room < messagesMax / 4) return undefined;
    // Every topic may have a fetch under way, and those with a backlog will get all that they ask for.
    const sharers = Math.max(1, Math.min(this.#backlogged.size, this.#topicCount));
    return {
      maxMessages: Math.min(Math.ceil(room / sharers), LIMITS.readMessages),
      maxBytes: Math.min(Math.ceil((BUFFER_BYTES_MAX - this.#bytes) / this.#topicCount), LIMITS.readBytes),
      maxRun: Math.max(this.#batchMessages, Math.min(RUN_MESSAGES_MAX, perSlot * this.#batchMessages)),
    };
  }

  /** Wakes it once, when it may next have an allowance. */
  whenAllowed(asker: Asker): void {
    this.#waiting.add(asker);
  }

  /** Counts what is held. Amounts are negative when it is finished or given back. */
  add(runs: number, messages: number, bytes: number): void {
    this.#runs += runs;
    this.#messages += messages;
    this.#bytes += bytes;
    this.#wake();
  }

  /** Counts slots whose handler has outlasted its run. Nothing is fetched for them. */
  addStuckSlots(slots: number): void {
    this.#stuckSlots += slots;
    this.add(0, 0, 0);
  }

  observe(tookMs: number): void {
    this.#averageMs += (tookMs - this.#averageMs) * SMOOTHING;
  }

  #wake(): void {
    if (this.#waiting.size === 0 || !this.#allowance) return;
    for (const asker of this.#waiting) asker();
    this.#waiting.clear();
  }
}
