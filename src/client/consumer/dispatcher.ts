import { setImmediate as nextTurn } from 'node:timers/promises';
import { OrderMqError, quote } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import { keyOf, type MessageRecord, SystemFlag } from '../../model/message.ts';
import { errorText } from '../error-text.ts';
import { type ConsumerLink, Postponement } from '../idempotence/consumer-link.ts';
import type { ReceivedMessage } from '../message.ts';
import { isTracing, traceHandling } from '../tracing.ts';
import type { Lease } from './lease.ts';
import type { Settings } from './options.ts';
import type { Reporter } from './reporter.ts';
import { BUFFER_BYTES_MAX } from './session.ts';

export interface HandlerContext {
  /** The consumer's group. */
  readonly group: string;
  /** Aborts on `handlerTimeoutMs`, and when another member may be about to get the message. */
  readonly signal: AbortSignal;
}

/** Return, or resolve: the message is done. Throw, or reject: it is tried again, before any behind it. */
export type Handler = (message: ReceivedMessage, context: HandlerContext) => unknown;

/** `interrupted`: the handler gave up because we told it to, which is not the message's failure. */
export type Outcome = 'succeeded' | 'interrupted' | { readonly error: string };

/** Messages to handle one after another: a run of one lane, or a locked queue. */
export interface Work {
  /** Two with the same name never run at once, even if they come from different joins. */
  readonly name: string;
  readonly lease: Lease;
  /** Once this is false the dispatcher forgets the work, until it is submitted again. */
  readonly canStart: boolean;
  /** The first unfinished message. */
  readonly head: MessageRecord | undefined;
  /** Gives the head as the handler gets it. `end` follows, even if this throws. */
  start(): ReceivedMessage;
  end(outcome: Outcome, tookMs: number): void;
}

/** The longest that handlers keep the event loop from its sockets and timers, if each of them is brief. */
const TURN_MS = 4;
/** How long one work keeps its slot while others wait for one. */
const SLICE_MS = 100;

/** Most handlers never look at their signal, and making one costs more than all else that a message needs. */
class Attempt implements HandlerContext {
  readonly group: string;
  /** For `idempotent`. */
  readonly consumer: ConsumerLink;
  #controller: AbortController | undefined;

  constructor(group: string, consumer: ConsumerLink) {
    this.group = group;
    this.consumer = consumer;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  static abort(attempt: Attempt, reason: OrderMqError): void {
    (attempt.#controller ??= new AbortController()).abort(reason);
  }

  static abortReason(attempt: Attempt): OrderMqError | undefined {
    return attempt.#controller?.signal.reason as OrderMqError | undefined;
  }

  static timeout(attempt: Attempt): OrderMqError | undefined {
    const reason = Attempt.abortReason(attempt);
    return reason?.code === 'HANDLER_TIMEOUT' ? reason : undefined;
  }
}

interface Slot {
  readonly work: Work;
  attempt?: Attempt | undefined;
  /** Another work of the same name is waiting. */
  isContended?: boolean;
  onFree?: (() => void)[];
}

/** Calls the handler: at most `concurrency` at once, one at a time for a name, and only under a lease. */
export class Dispatcher {
  readonly #handler: Handler;
  readonly #settings: Settings;
  readonly #reporter: Reporter;
  readonly #link: ConsumerLink;
  readonly #keepAlive: (nowMs: number) => void;
  readonly #slots = new Map<string, Slot>();
  readonly #ready = new Set<Work>();
  /** Never run to its end, so it goes on to later additions. A new one would step over every deleted entry. */
  readonly #readyInOrder = this.#ready.values();
  /** Waiting for a renewal, or for another work of the same name to end. */
  readonly #held = new Set<Work>();
  /** Waiting for room to decompress a body. */
  readonly #cramped = new Set<Work>();
  /** Of the running handlers. */
  #bodyBytes = 0;
  #isPaused = false;
  #isFillDue = false;
  #turnEndsAtMs = 0;
  #nextTurn: Promise<void> | undefined;

  /**
   * Handlers that wake together compute one after another, and no timer or socket gets a turn between them.
   * `keepAlive` is called between them.
   */
  constructor(
    handler: Handler,
    settings: Settings,
    reporter: Reporter,
    link: ConsumerLink,
    keepAlive: (nowMs: number) => void,
  ) {
    this.#handler = handler;
    this.#settings = settings;
    this.#reporter = reporter;
    this.#link = link;
    this.#keepAlive = keepAlive;
  }

  get isPaused(): boolean {
    return this.#isPaused;
  }

  setPaused(isPaused: boolean): void {
    this.#isPaused = isPaused;
    this.#fillSoon();
  }

  /** Never calls the handler before it returns. */
  submit(work: Work): void {
    if (this.#slots.get(work.name)?.work === work) return;
    this.#ready.add(work);
    this.#fillSoon();
  }

  reconsiderHeld(): void {
    for (const work of this.#held) this.submit(work);
    this.#held.clear();
  }

  /** Why the handler that runs for this work should have ended by now, if it should. */
  overrunOf(work: Work): string | undefined {
    const slot = this.#slots.get(work.name);
    return slot?.work === work && slot.attempt ? Attempt.timeout(slot.attempt)?.message : undefined;
  }

  /** Aborts the signals of running handlers. */
  interrupt(isAffected: (work: Work) => boolean, reason: OrderMqError): void {
    for (const { work, attempt } of this.#slots.values()) {
      if (attempt && isAffected(work)) Attempt.abort(attempt, reason);
    }
  }

  /** Resolves once the work that now runs under this name, if any, has left its slot. */
  whenFree(name: string): Promise<void> {
    const slot = this.#slots.get(name);
    return slot ? new Promise((resolve) => (slot.onFree ??= []).push(resolve)) : Promise.resolve();
  }

  /** Only meaningful while paused. */
  async whenIdle(): Promise<void> {
    await Promise.all([...this.#slots.keys()].map((name) => this.whenFree(name)));
  }

  #fillSoon(): void {
    if (this.#isFillDue || this.#ready.size === 0) return;
    this.#isFillDue = true;
    void Promise.resolve().then(() => this.#fill());
  }

  #fill(): void {
    this.#isFillDue = false;
    while (!this.#isPaused && this.#ready.size > 0 && this.#slots.size < this.#settings.concurrency) {
      const work = this.#readyInOrder.next().value!;
      this.#ready.delete(work);
      if (!work.canStart) continue;
      const occupied = this.#slots.get(work.name);
      if (occupied) {
        occupied.isContended = true;
        this.#held.add(work);
      } else {
        void this.#serve({ work });
      }
    }
  }

  async #serve(slot: Slot): Promise<void> {
    const { work } = slot;
    this.#slots.set(work.name, slot);
    let nowMs = performance.now();
    let lastEndMs = nowMs;
    const sliceEndsAtMs = nowMs + SLICE_MS;

    // Nothing is awaited between these checks and the call of the handler.
    while (work.canStart && !this.#isPaused && work.lease.holdsAt(nowMs) && this.#hasRoomFor(work)) {
      if (nowMs >= this.#turnEndsAtMs) {
        await this.#yieldToEventLoop();
        nowMs = performance.now();
        continue;
      }
      const attempt = (slot.attempt = new Attempt(this.#settings.group, this.#link));
      const timer = this.#limitTime(attempt);
      let failure: { cause: unknown } | undefined;
      let bodyBytes = 0;
      try {
        const handler = this.#handler;
        const message = work.start();
        this.#bodyBytes += bodyBytes = message.body.length;
        await (isTracing()
          ? traceHandling(message, attempt.group, () => handler(message, attempt))
          : handler(message, attempt));
      } catch (cause) {
        failure = { cause };
      }
      if (timer) clearTimeout(timer);
      slot.attempt = undefined;
      this.#release(bodyBytes);
      const outcome = this.#judge(work, attempt, failure);
      nowMs = performance.now();
      work.end(outcome, nowMs - lastEndMs);
      lastEndMs = nowMs;
      if (nowMs >= this.#turnEndsAtMs) this.#keepAlive(nowMs);
      if (nowMs >= sliceEndsAtMs && this.#ready.size > 0) break;
    }

    this.#slots.delete(work.name);
    if (work.canStart) this.#shelfOf(work, nowMs).add(work);
    if (slot.isContended) this.reconsiderHeld();
    slot.onFree?.forEach((resolve) => resolve());
    this.#fillSoon();
  }

  #shelfOf(work: Work, nowMs: number): Set<Work> {
    if (!work.lease.holdsAt(nowMs)) return this.#held;
    return this.#hasRoomFor(work) ? this.#ready : this.#cramped;
  }

  /** A fetch counts a compressed body as it came, and the largest that it can become is a whole frame. */
  #hasRoomFor(work: Work): boolean {
    if (this.#bodyBytes + LIMITS.frameBytes <= BUFFER_BYTES_MAX) return true;
    return !(work.head!.systemFlags & SystemFlag.compressed);
  }

  #release(bodyBytes: number): void {
    this.#bodyBytes -= bodyBytes;
    if (this.#cramped.size === 0) return;
    for (const work of this.#cramped) this.submit(work);
    this.#cramped.clear();
  }

  /** Handlers that never wait for I/O would otherwise keep renewals from going out. */
  #yieldToEventLoop(): Promise<void> {
    return (this.#nextTurn ??= nextTurn().then(() => {
      this.#nextTurn = undefined;
      this.#turnEndsAtMs = performance.now() + TURN_MS;
    }));
  }

  #limitTime(attempt: Attempt): NodeJS.Timeout | undefined {
    const { handlerTimeoutMs } = this.#settings;
    if (handlerTimeoutMs === undefined) return undefined;
    return setTimeout(() => {
      const reason = new OrderMqError(
        'HANDLER_TIMEOUT',
        `The handler timed out after ${handlerTimeoutMs} ms`,
      );
      Attempt.abort(attempt, reason);
    }, handlerTimeoutMs);
  }

  #judge(work: Work, attempt: Attempt, failure: { cause: unknown } | undefined): Outcome {
    if (failure?.cause instanceof Postponement) {
      // The user hears of it, but the broker does not, so it uses up no attempt.
      if (!Attempt.abortReason(attempt) || Attempt.timeout(attempt)) this.#failed(work, failure.cause);
      return 'interrupted';
    }
    const timeout = Attempt.timeout(attempt);
    if (timeout) return this.#failed(work, timeout);
    if (!failure) return 'succeeded';
    return Attempt.abortReason(attempt) ? 'interrupted' : this.#failed(work, failure.cause);
  }

  #failed(work: Work, cause: unknown): Outcome {
    const error = errorText(cause).slice(0, LIMITS.errorChars) || 'an error without text';
    const { topic, queueId, offset, properties } = work.head!;
    const key = keyOf(properties);
    const place = `offset ${offset} of queue ${queueId} of ${quote(topic)}${key ? ` (key ${quote(key)})` : ''}`;
    const message = `The message at ${place} failed: ${quote(error)}`;
    this.#reporter.notice({ code: 'HANDLER_FAILED', message, cause });
    return { error };
  }
}
