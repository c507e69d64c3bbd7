import type { RetryPolicy } from '../../model/consuming.ts';
import { filterOf, type MessageFilter } from '../../model/message-filter.ts';
import type { Link } from '../context.ts';
import type { Lane } from '../lanes/lane.ts';
import type { MemberRecord } from '../records.ts';

/** By id. */
export type Members = ReadonlyMap<string, Member>;

/** One of our own consumers. It is a member until it leaves or its lease runs out, connected or not. */
export class Member {
  readonly id: string;
  readonly leaseMs: number;
  readonly retry: RetryPolicy;
  readonly filter: MessageFilter;
  readonly startedAtMs: number | undefined;
  readonly lanes = new Set<Lane>();
  expiresAtMs = Infinity;
  link: Link | undefined;
  /** See the record `memberAway`. It is stored, or a second restart would take a grown log for the member's. */
  awaySincePosition: number | undefined;
  /** No grant that it holds is newer than this. */
  lastEpoch = 0;
  /** By queue, from its last renewal, and not stored: it takes no share, and which handlers are late. */
  isClosing = false;
  overruns: ReadonlyMap<number, string> = new Map();

  constructor({ id, leaseMs, retry, tags, filter, startedAtMs }: MemberRecord & { tags: string }) {
    this.id = id;
    this.leaseMs = leaseMs;
    this.retry = retry;
    this.filter = filterOf({ tags, filter });
    this.startedAtMs = startedAtMs;
  }

  toRecord(): MemberRecord {
    const { id, leaseMs, retry, filter, startedAtMs } = this;
    return { type: 'member', id, leaseMs, retry, ...filter.text, startedAtMs };
  }

  renew(nowMs: number): void {
    this.expiresAtMs = nowMs + this.leaseMs;
  }
}
