import { messageOf, quote } from '../model/errors.ts';

const WARNING_INTERVAL_MS = 60_000;

interface Warning {
  readonly code: string;
  readonly message: string;
}

/** Tells a user's listener, or else warns: at most once a minute for each code. */
export class Warnings {
  readonly #subject: string;
  readonly #warnedAtMs = new Map<string, number>();

  constructor(subject: string) {
    this.#subject = subject;
  }

  tell<Event extends Warning>(listener: ((event: Event) => unknown) | undefined, event: Event): void {
    if (!listener) return this.#warn(event);
    // A listener may pause or close what it listens to, so it runs after the step that had news for it.
    Promise.resolve(event)
      .then(listener)
      .catch((error: unknown) =>
        this.#warn({ code: 'LISTENER_FAILED', message: `A listener threw ${quote(messageOf(error))}` }),
      );
  }

  #warn({ code, message }: Warning): void {
    const nowMs = performance.now();
    if (nowMs < (this.#warnedAtMs.get(code) ?? -Infinity) + WARNING_INTERVAL_MS) return;
    this.#warnedAtMs.set(code, nowMs);
    process.emitWarning(`${this.#subject}: ${message}`, { type: 'OrderMqWarning', code });
  }
}
