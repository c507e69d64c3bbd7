import { DEFAULT_RETRY, type Receiver, type RetryPolicy } from '../../model/consuming.ts';
import { filterOf, type MessageFilter } from '../../model/message-filter.ts';
import type { Link } from '../context.ts';
import type { Lane } from '../lanes/lane.ts';
import type { GroupSettings, MemberRecord } from '../records.ts';

/** By id. */
export type Members = ReadonlyMap<string, Member>;

/** One of our own consumers, or a receiver. It is a member until it leaves or its lease runs out, connected or not. */
export class Member {
  readonly id: string;
  readonly leaseMs: number;
  readonly receiver: Receiver | undefined;
  filter!: MessageFilter;
  startedAtMs: number | undefined;
  readonly lanes = new Set<Lane>();
  expiresAtMs = Infinity;
  link: Link | undefined;
  /** See the record `memberAway`. It is stored, or a second restart would take a grown log for the member's. */
  awaySincePosition: number | undefined;
  /** No grant that it holds is newer than this. */
  lastEpoch = 0;
  /** By queue, from its last renewal, and not stored: it takes no share, where handlers run, and which are late. */
  isClosing = false;
  handling: ReadonlySet<number> = new Set();
  overruns: ReadonlyMap<number, string> = new Map();
  /** Of a receiver, and not stored: no loan ends before this, and when it last asked for or held a message. */
  loansDueAtMs = Infinity;
  busyAtMs: number | undefined;
  readonly #ownRetry: RetryPolicy | undefined;
  readonly #group: GroupSettings;

  constructor(record: MemberRecord, group: GroupSettings) {
    this.id = record.id;
    this.leaseMs = record.leaseMs;
    this.receiver = record.receiver;
    this.#ownRetry = record.retry;
    this.#group = group;
    this.applyFilter(record);
  }

  get retry(): RetryPolicy {
    return this.#ownRetry ?? this.#group.retry ?? DEFAULT_RETRY;
  }

  applyFilter({ tags, filter, startedAtMs }: MemberRecord): void {
    this.filter = filterOf({ tags, filter });
    this.startedAtMs = startedAtMs;
  }

  toRecord(): MemberRecord {
    const { id, leaseMs, receiver, filter, startedAtMs } = this;
    return { type: 'member', id, leaseMs, retry: this.#ownRetry, receiver, ...filter.text, startedAtMs };
  }

  renew(nowMs: number): void {
    this.expiresAtMs = nowMs + this.leaseMs;
  }
}
