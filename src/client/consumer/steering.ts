// What a handler throws to say how its message should go on.
import type { Setback } from '../../model/consuming.ts';
import { LIMITS } from '../../model/limits.ts';
import { checkInteger, checkOptionNames, type OptionNames } from '../options.ts';

/** In the global registry, since a program can load several copies of this package, each with its own classes. */
const STEERING = Symbol.for('ordermq.steering');

type Steering = Pick<Setback, 'retryAfterMs' | 'isPermanent'>;

export interface RetryLaterOptions {
  /** From 0 to 7 days. A fraction is rounded up. */
  delayMs: number;
  cause?: unknown;
}

const OPTIONS: OptionNames<RetryLaterOptions> = { delayMs: true, cause: true };

/** Throw it to get the message again after `delayMs`. Its lane waits, no attempt is used, and the slot is free. */
export class RetryLater extends Error {
  override readonly name = 'RetryLater';
  readonly delayMs: number;

  constructor(options: RetryLaterOptions) {
    checkOptionNames('RetryLater', options, OPTIONS);
    const asked = options.delayMs;
    const rounded = typeof asked === 'number' && asked > 0 ? Math.ceil(asked) : asked;
    const delayMs = checkInteger('The delayMs of RetryLater', rounded, 0, LIMITS.retryAfterMs);
    super(`The handler asked for the message again in ${delayMs} ms`, options);
    this.delayMs = delayMs;
    steer(this, { retryAfterMs: delayMs });
  }
}

/** Throw it if no other attempt can help. The message goes straight to `retry.onExhausted`. */
export class PermanentError extends Error {
  override readonly name: string = 'PermanentError';

  constructor(message?: string, options?: { cause?: unknown }) {
    super(message, options);
    steer(this, { isPermanent: true });
  }
}

function steer(error: Error, steering: Steering): void {
  Object.defineProperty(error, STEERING, { value: Object.freeze(steering) });
}

/** Empty for any other error. Never throws, whatever a handler threw. */
export function steeringOf(thrown: unknown): Steering {
  try {
    const { retryAfterMs, isPermanent } = (thrown as { [STEERING]?: Steering } | undefined)?.[STEERING] ?? {};
    if (typeof retryAfterMs === 'number')
      return { retryAfterMs: Math.min(retryAfterMs, LIMITS.retryAfterMs) };
    return isPermanent === true ? { isPermanent } : {};
  } catch {
    return {};
  }
}
