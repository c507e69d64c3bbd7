// What a relay needs of the database that holds its outbox.
import type { OutgoingMessage } from '../producer/types.ts';

export interface OutboxRow {
  /** Within a lane it grows in commit order. A table that is restored or made again reuses it. */
  readonly seq: string;
  /** The message's. Random, so never reused. */
  readonly id: string;
  /** Stands for its topic and key. */
  readonly lane: string;
  readonly message: OutgoingMessage;
}

export interface Lease {
  /** The same for all the terms of one relay, which therefore need not wait for its own lease to run out. */
  readonly holder: string;
  readonly term: string;
  readonly leaseMs: number;
}

export interface SessionEvents {
  /** Rows have been committed. Only the lease's holder is told. */
  readonly onAdded: () => void;
  readonly onLost: (error: unknown) => void;
}

/** One connection. Each call commits by itself, so a relay that freezes holds no lock. */
export interface OutboxSession {
  /** The name that brokers know the outbox by, unless another relay has the lease. */
  acquire(lease: Lease): Promise<string | undefined>;
  /** False if any other term has had the lease since this one took it. */
  renew(lease: Lease): Promise<boolean>;
  release(lease: Lease): Promise<void>;
  /** The oldest rows of the lanes that have no refused row, as many as one round takes. */
  readReady(except: readonly OutboxRow[]): Promise<OutboxRow[]>;
  /** Refused rows, each the first of its lane. Those that were tried longest ago come first. */
  readRefused(): Promise<OutboxRow[]>;
  /** Durable once it resolves, as is `deleteByIds`. */
  delete(rows: readonly OutboxRow[]): Promise<void>;
  deleteByIds(ids: readonly string[]): Promise<void>;
  markRefused(refusals: readonly { row: OutboxRow; error: Error }[]): Promise<void>;
  close(): void;
}

export type OpenSession = (events: SessionEvents) => Promise<OutboxSession>;
