import { hasCode, messageOf, OrderMqError, quote } from '../../model/errors.ts';

/** Something that a consumer's user should know, and that the consumer cannot put right by retrying. */
export interface Notice {
  /**
   * - `HANDLER_FAILED`: an attempt at a message failed. `cause` is what was thrown.
   * - `MIXED_KEYS`: the topic has keyed and keyless messages, which are not ordered against each other.
   * - `OFFSET_MOVED`: the broker no longer has the offset that was next, or the group was reset.
   * - `QUEUE_ORDERING`: the server is a real RocketMQ, so `ordering` became `'queue'`.
   * - `QUEUE_PARKED`: under `ordering: 'queue'`, a message has used up its attempts and holds its queue.
   * - `REPEATS_DROPPED`: how many messages `idempotent` has dropped since the last such notice. At most one a minute.
   */
  readonly code:
    'HANDLER_FAILED' | 'MIXED_KEYS' | 'OFFSET_MOVED' | 'QUEUE_ORDERING' | 'QUEUE_PARKED' | 'REPEATS_DROPPED';
  readonly message: string;
  readonly cause?: unknown;
}

interface Listeners {
  readonly group: string;
  readonly onError?: ((error: OrderMqError) => unknown) | undefined;
  readonly onNotice?: ((notice: Notice) => unknown) | undefined;
}

const WARNING_INTERVAL_MS = 60_000;

/** Tells the user's listeners, or else warns: at most once a minute for each code. */
export class Reporter {
  readonly #listeners: Listeners;
  readonly #warnedAtMs = new Map<string, number>();

  constructor(listeners: Listeners) {
    this.#listeners = listeners;
  }

  error(cause: unknown): void {
    // These are the consumer ending its own requests.
    if (hasCode(cause, 'CLOSED', 'ABORTED')) return;
    const error =
      cause instanceof OrderMqError ? cause : new OrderMqError('PROTOCOL_ERROR', messageOf(cause), { cause });
    if (this.#listeners.onError) void this.#tell(this.#listeners.onError, error);
    // A broken connection is worth a warning only once it costs the lease.
    else if (error.code !== 'UNAVAILABLE' && error.code !== 'TIMEOUT') this.#warn(error);
  }

  notice(notice: Notice): void {
    if (this.#listeners.onNotice) void this.#tell(this.#listeners.onNotice, notice);
    else this.#warn(notice);
  }

  async #tell<Event>(listener: (event: Event) => unknown, event: Event): Promise<void> {
    try {
      // A listener may pause or close the consumer, so it runs after the step that had news for it.
      await Promise.resolve(event).then(listener);
    } catch (error) {
      this.#warn({ code: 'LISTENER_FAILED', message: `A listener threw ${quote(messageOf(error))}` });
    }
  }

  #warn({ code, message }: { code: string; message: string }): void {
    const nowMs = performance.now();
    if (nowMs < (this.#warnedAtMs.get(code) ?? -Infinity) + WARNING_INTERVAL_MS) return;
    this.#warnedAtMs.set(code, nowMs);
    process.emitWarning(`Group ${quote(this.#listeners.group)}: ${message}`, {
      type: 'OrderMqWarning',
      code,
    });
  }
}
