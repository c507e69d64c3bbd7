import type { Setback } from '../../model/consuming.ts';
import type { MessageRecord } from '../../model/message.ts';
import type { ReceivedMessage } from '../message.ts';
import type { Lease } from './lease.ts';

/** `interrupted`: nothing is finished and no message is to blame, as when we told the handler to give up. */
export type Outcome = 'succeeded' | 'interrupted' | Setback;

/** Messages to handle in order: a run of one lane, or a locked queue. An index counts from the first unfinished. */
export interface Work {
  /** Two with the same name never run at once, even if they come from different joins. */
  readonly name: string;
  readonly lease: Lease;
  /** Once this is false the dispatcher forgets the work, until it is submitted again. */
  readonly canStart: boolean;
  /** How many unfinished messages it has in hand. */
  readonly readyCount: number;
  /** The first has been trouble before, and must not spoil a batch. */
  readonly isAlone: boolean;
  /** Its lane is replayed one message at a time, so a batch must not wait to fill. */
  readonly isUrgent?: boolean;
  recordAt(index: number): MessageRecord;
  /** Gives a message as the handler gets it. `end` follows, even if this throws. */
  start(index: number): ReceivedMessage;
  /** Of all `count` messages that were started. Only one that was started alone has a setback. */
  end(outcome: Outcome, count: number, tookMs: number): void;
}

/** A work's part in a batch: its next `count` messages. */
export interface Share {
  readonly work: Work;
  readonly count: number;
}
