// What passes between `idempotent` and the consumer that calls it.
import { isExhausted, type Ordering, type RetryPolicy } from '../../model/consuming.ts';
import { messageOf, quote } from '../../model/errors.ts';
import type { ReceivedMessage } from '../message.ts';

/** The attempt was not made, and does not count. */
export class Postponement extends Error {
  constructor(cause: unknown) {
    super(`Its last attempt waits for the idempotence store: ${messageOf(cause)}`, { cause });
  }
}

/** A replay drops many messages at once, so a notice waits for those that follow the first. */
const GATHER_MS = 1000;
const NOTICE_INTERVAL_MS = 60_000;

export class ConsumerLink {
  /** The one in force, which depends on the server. */
  readonly ordering: () => Ordering;
  readonly #retry: RetryPolicy;
  readonly #tell: (text: string) => void;
  #droppedRepeats = 0;
  #toldRepeats = 0;
  /** Of the repeats that no notice has counted yet. */
  readonly #topics = new Set<string>();
  #latest: Pick<ReceivedMessage, 'key' | 'id'> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #quietUntilMs = 0;

  constructor(retry: RetryPolicy, ordering: () => Ordering, tell: (text: string) => void) {
    this.ordering = ordering;
    this.#retry = retry;
    this.#tell = tell;
  }

  get droppedRepeats(): number {
    return this.#droppedRepeats;
  }

  /** Whether a lane goes on without a message that is given up on. */
  get makesDeadLetters(): boolean {
    return this.#retry.onExhausted === 'dead-letter';
  }

  /** Whether a failure or a crash in this attempt lets the lane go on without the message. */
  mayDeadLetter({ attempt }: ReceivedMessage): boolean {
    return this.makesDeadLetters && isExhausted(this.#retry, attempt);
  }

  countRepeat({ topic, key, id }: ReceivedMessage): void {
    this.#droppedRepeats++;
    this.#topics.add(topic);
    this.#latest = { key, id };
    this.#timer ??= setTimeout(
      () => this.flush(),
      Math.max(GATHER_MS, this.#quietUntilMs - performance.now()),
    ).unref();
  }

  /** Tells of the repeats that no notice has counted yet. */
  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const count = this.#droppedRepeats - this.#toldRepeats;
    if (count === 0) return;
    this.#toldRepeats = this.#droppedRepeats;
    this.#quietUntilMs = performance.now() + NOTICE_INTERVAL_MS;
    const { key, id } = this.#latest!;
    const topics = [...this.#topics].map((topic) => quote(topic)).join(' and ');
    this.#topics.clear();
    this.#tell(
      `Dropped ${count === 1 ? '1 repeat' : `${count} repeats`} of ${topics}, the last with id ${quote(id)}` +
        `${key ? ` and key ${quote(key)}` : ''}. To have a replay applied, clear the idempotence store before the reset`,
    );
  }
}
