import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import type { ReceivedMessage } from '../message.ts';
import { checkInteger, checkOptionNames, type OptionNames, type WaitOptions } from '../options.ts';
import { isTracing, traceBatch, traceHandling } from '../tracing.ts';
import { invalid } from './options.ts';

export interface HandlerContext {
  /** The consumer's group. */
  readonly group: string;
  /** Aborts on `handlerTimeoutMs`, and when another member may be about to get the message, or one of the batch. */
  readonly signal: AbortSignal;
}

/** Return, or resolve: the message is done. Throw, or reject: it is tried again, before any behind it. */
export type Handler = (message: ReceivedMessage, context: HandlerContext) => unknown;

/** Gets each lane's messages in order. Return: all are done. Throw: none is, and the batch is tried in halves. */
export type BatchHandler = (messages: ReceivedMessage[], context: HandlerContext) => unknown;

export interface BatchOptions extends WaitOptions {
  /** The most messages in one batch. Default: 500. */
  maxMessages?: number | undefined;
  /** How long a batch that is not full waits for more. Default: 20. */
  maxWaitMs?: number | undefined;
}

export interface BatchLimits {
  readonly maxMessages: number;
  readonly maxWaitMs: number;
}

/** Either kind of handler, as the dispatcher calls it. */
export interface Handling extends BatchLimits {
  readonly handle: BatchHandler;
}

const BATCH_OPTIONS: OptionNames<BatchOptions> = { maxMessages: true, maxWaitMs: true, signal: true };

type Start = 'start' | 'startBatch';

/** For each of our own wrappers: the one method that can run it, and what to tell a caller of the other. */
const RESTRICTIONS = new WeakMap<object, { start: Start; problem: string }>();

/** Else the mistake would show only as a failure of every message, each of which might become a dead letter. */
export function onlyFor<Wrapper extends object>(start: Start, problem: string, wrapper: Wrapper): Wrapper {
  RESTRICTIONS.set(wrapper, { start, problem });
  return wrapper;
}

export function oneByOne(handler: Handler): Handling {
  checkHandler('start', handler);
  const handle: BatchHandler = (messages, context) => {
    const message = messages[0]!;
    return isTracing()
      ? traceHandling(message, context.group, () => handler(message, context))
      : handler(message, context);
  };
  return { maxMessages: 1, maxWaitMs: 0, handle };
}

export function inBatches(handler: BatchHandler, options: BatchOptions): Handling {
  checkHandler('startBatch', handler);
  checkOptionNames('startBatch', options, BATCH_OPTIONS);
  const { maxMessages = 500, maxWaitMs = 20 } = options;
  return {
    maxMessages: checkInteger('maxMessages', maxMessages, 1, LIMITS.readMessages),
    maxWaitMs: checkInteger('maxWaitMs', maxWaitMs, 0, LIMITS.waitMs),
    handle: (messages, context) =>
      isTracing()
        ? traceBatch(messages, context.group, () => handler(messages, context))
        : handler(messages, context),
  };
}

function checkHandler(start: Start, handler: unknown): void {
  if (typeof handler !== 'function') throw invalid('The handler', 'a function', handler);
  const restriction = RESTRICTIONS.get(handler);
  if (restriction && restriction.start !== start)
    throw new OrderMqError('INVALID_ARGUMENT', restriction.problem);
}
