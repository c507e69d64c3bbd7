import type { RetryPolicy } from '../protocol/consuming.ts';
import type { Link } from './context.ts';
import type { Lane } from './lanes/lane.ts';

/** One of our own consumers. It is a member until it leaves or its lease runs out, connected or not. */
export class Member {
  readonly id: string;
  readonly leaseMs: number;
  readonly retry: RetryPolicy;
  readonly lanes = new Set<Lane>();
  expiresAtMs = Infinity;
  link: Link | undefined;
  /** No grant that it holds is newer than this. */
  lastEpoch = 0;
  /** By queue, from its last renewal, and not stored: it takes no share, and which handlers are late. */
  isClosing = false;
  overruns: ReadonlyMap<number, string> = new Map();

  constructor(id: string, leaseMs: number, retry: RetryPolicy) {
    this.id = id;
    this.leaseMs = leaseMs;
    this.retry = retry;
  }

  renew(nowMs: number): void {
    this.expiresAtMs = nowMs + this.leaseMs;
  }
}
