import { OrderMqError, quote } from '../../model/errors.ts';
import type { Handler, HandlerContext } from '../consumer/dispatcher.ts';
import type { ReceivedMessage } from '../message.ts';
import { pause } from '../transport/waiting.ts';
import { type ConsumerLink, Postponement } from './consumer-link.ts';
import { type IdempotenceMark, markOf } from './mark.ts';

export type { IdempotenceMark };

/** Remembers what each group has applied. Calls for one lane of a group take turns. */
export interface IdempotenceStore<Transaction> {
  /**
   * Runs `apply` and records the mark, unless it is a repeat. If `apply` throws, nothing is recorded. `signal`
   * aborts when the consumer has given the attempt up. A store whose transaction can end by itself passes
   * `apply` a signal that aborts then too.
   */
  applyOnce(
    mark: IdempotenceMark,
    apply: (transaction: Transaction, signal?: AbortSignal) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void>;
  /** Durably records whether the message has been applied. Called before an attempt that may end in a dead letter. */
  pin?(mark: IdempotenceMark, signal: AbortSignal): Promise<void>;
}

/** How long a message waits when its store cannot be reached before its last attempt. */
const POSTPONEMENT_MS = 1000;

/**
 * Wraps a handler so that it never sees a message that its group has already applied: a repeat after a crash,
 * a replay after a reset or a restore, or a late message of a consumer that has lost its lane.
 */
export function idempotent<Transaction>(
  handler: (message: ReceivedMessage, context: HandlerContext & { transaction: Transaction }) => unknown,
  store: IdempotenceStore<Transaction>,
  ...surplus: never[]
): Handler {
  if (typeof handler !== 'function' || typeof store?.applyOnce !== 'function') {
    throw new OrderMqError('INVALID_ARGUMENT', 'idempotent takes a handler, and then a store');
  }
  for (const options of surplus) checkNoOptions(options);

  return async (message, context: HandlerContext & { consumer?: ConsumerLink | undefined }) => {
    const { group, signal, consumer } = context;
    const mark = markOf(group, message, consumer?.ordering() === 'key');
    if (store.pin && consumer?.mayDeadLetter(message)) {
      try {
        await store.pin(mark, signal);
      } catch (cause) {
        await pause(POSTPONEMENT_MS, signal);
        throw new Postponement(cause);
      }
    }
    let isRepeat = true;
    const apply = async (transaction: Transaction, storeSignal = signal): Promise<void> => {
      isRepeat = false;
      await handler(message, { ...context, group, signal: storeSignal, transaction });
    };
    await store.applyOnce(mark, apply, signal);
    if (isRepeat) consumer?.countRepeat(message);
  };
}

function checkNoOptions(options: object | undefined): void {
  if (options === undefined) return;
  const names = Object.keys(Object(options) as object).map((name) => quote(name));
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `idempotent does not know ${names.join(', ') || 'a third argument'}. Options belong to its store`,
  );
}
