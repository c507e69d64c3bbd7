import type { Handler, HandlerContext } from '../consumer/dispatcher.ts';
import type { ReceivedMessage } from '../message.ts';

/** Names one message as one group sees it. */
export interface IdempotenceMark {
  readonly group: string;
  readonly lane: string;
  readonly position: bigint;
}

/** Remembers the last position that each group has applied in each lane. */
export interface IdempotenceStore<Transaction> {
  /**
   * Runs `apply` and records the mark, unless the lane's record is at or past it. If `apply` throws, nothing
   * is recorded. Calls for one lane take turns. `signal` aborts when the consumer has given the attempt up.
   */
  applyOnce(
    mark: IdempotenceMark,
    apply: (transaction: Transaction) => Promise<void>,
    signal: AbortSignal,
  ): Promise<void>;
}

/**
 * Wraps a handler so that it never sees a message that its group has already applied: a repeat after a crash,
 * a replay after a reset, or a late message of a consumer that has lost its lane.
 */
export function idempotent<Transaction>(
  handler: (message: ReceivedMessage, context: HandlerContext & { transaction: Transaction }) => unknown,
  store: IdempotenceStore<Transaction>,
): Handler {
  return (message, context) => {
    const { group, signal } = context;
    const apply = async (transaction: Transaction): Promise<void> => {
      await handler(message, { ...context, group, signal, transaction });
    };
    return store.applyOnce({ group, lane: message.lane, position: message.position }, apply, signal);
  };
}
