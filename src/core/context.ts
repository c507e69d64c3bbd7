import type { MessageQueue } from '../model/descriptions.ts';
import type { Log } from '../model/log.ts';
import type { StateRecord } from './records.ts';

export interface Clock {
  /** Since 1970. It may jump, so it is for times that are shown or stored. */
  wallMs(): number;
  /** From any origin, and never faster than real time. Leases are measured with it. */
  steadyMs(): number;
}

/** A client's connection, as far as the core cares. */
export interface Link {
  readonly id: number;
  readonly address: string;
  readonly isOpen: boolean;
  readonly lastHeardMs: number;
  /** Tells it to look at the group's members, routes and locks again. */
  promptRebalance(group: string): void;
  /**
   * Tells a stock push consumer to drop these queues of one topic, with all that it has cached of them.
   * `offsets`, by queue id, are for one that does not ask the broker where to go on.
   */
  recall(group: string, queues: readonly MessageQueue[], offsets?: readonly number[]): void;
}

export interface Context {
  readonly clock: Clock;
  readonly log: Log;
  /**
   * Appends a record and applies it at once, as a replay would. The state thus runs ahead of the disk, and
   * nothing that depends on it may leave the broker until the log is durable.
   */
  commit(record: StateRecord): void;
  /**
   * For what only a bug can make false: never for a client's input, nor in a replay. The state may be half
   * changed by then, so this aborts the log before it throws, and no caller that catches can carry on.
   */
  readonly assert: (holds: boolean, invariant: string) => void;
}
