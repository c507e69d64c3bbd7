// One call of a handler, and what its end means for its messages.
import { type OrderMqError, quote } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import { keyOf, type MessageRecord } from '../../model/message.ts';
import { errorText } from '../error-text.ts';
import { type ConsumerLink, Postponement } from '../idempotence/consumer-link.ts';
import type { HandlerContext } from './handler.ts';
import type { Reporter } from './reporter.ts';
import { steeringOf } from './steering.ts';
import type { Outcome } from './work.ts';

/** Most handlers never look at their signal, and making one costs more than all else that a message needs. */
export class Attempt implements HandlerContext {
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

export interface Trouble {
  readonly cause: unknown;
}

/** What the attempt's messages must answer for, given what the handler threw. */
export function verdictOn(
  attempt: Attempt,
  thrown: Trouble | undefined,
): Trouble | 'succeeded' | 'interrupted' {
  const timeout = Attempt.timeout(attempt);
  if (timeout) return thrown?.cause instanceof Postponement ? thrown : { cause: timeout };
  if (!thrown) return 'succeeded';
  // An abort may be the cause of any error, but not of a wish to wait.
  return Attempt.abortReason(attempt) && !isWait(thrown) ? 'interrupted' : thrown;
}

/** The outcome for a message that was handled alone. The user hears of a failure. */
export function blame(record: MessageRecord, { cause }: Trouble, reporter: Reporter): Outcome {
  const steering = steeringOf(cause);
  if (steering.retryAfterMs !== undefined) return steering;
  const error = textOf(cause);
  const { topic, queueId, offset, properties } = record;
  const key = keyOf(properties);
  const place = `offset ${offset} of queue ${queueId} of ${quote(topic)}${key ? ` (key ${quote(key)})` : ''}`;
  reporter.notice({
    code: 'HANDLER_FAILED',
    message: `The message at ${place} failed: ${quote(error)}`,
    cause,
  });
  // The broker does not hear of it, so it uses up no attempt.
  return cause instanceof Postponement ? 'interrupted' : { error, ...steering };
}

/** If both halves succeed, nothing else would tell that the batch failed. */
export function noteSplit(messageCount: number, trouble: Trouble, reporter: Reporter): void {
  if (isWait(trouble)) return;
  const { cause } = trouble;
  const message = `A batch of ${messageCount} messages failed, and is tried in parts: ${quote(textOf(cause))}`;
  reporter.notice({ code: 'BATCH_SPLIT', message, cause });
}

function isWait({ cause }: Trouble): boolean {
  return steeringOf(cause).retryAfterMs !== undefined;
}

function textOf(cause: unknown): string {
  return errorText(cause).slice(0, LIMITS.errorChars) || 'an error without text';
}
