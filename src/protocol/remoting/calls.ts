// The requests that ordermq adds to RocketMQ's, with JSON bodies in both directions. A client sends
// them only to a broker that its route marks as ours.
import type { MemberRef, Ordering, QueueGrant, RetryPolicy, StartPoint } from '../../model/consuming.ts';
import type { LaneAck } from '../../model/delivery.ts';
import type {
  DeadLetter,
  GroupDescription,
  GroupSummary,
  KeyExplanation,
  LaneSummary,
  ResetCounts,
  ShardStatus,
  TopicDescription,
  TopicOptions,
  TopicSummary,
  Wire,
} from '../../model/descriptions.ts';

type Call<Request, Response = Nothing> = { request: Request; response: Response };
type Nothing = Record<string, never>;

interface SubscriptionRef {
  group: string;
  topic: string;
}

/** `lane` is a key or a queue id, as the operator named it. */
interface LaneRef extends SubscriptionRef {
  lane: string | number;
}

/** How far the log reaches with what a member's request changed. See `MemberRef.seenPosition`. */
interface Heard {
  logPosition?: number;
}

interface Reset extends SubscriptionRef {
  to: StartPoint;
  skipUnfinished?: boolean | undefined;
}

export interface Calls {
  /** See `sequenced-send.ts`. `sequence` is the last batch stored, or 0 for an unknown producer. */
  openProducer: Call<
    { producerId: string; epoch: number },
    { sequence: number; receipts: [sequence: number, base64: string][] }
  >;
  closeProducer: Call<{ producerId: string }>;

  /**
   * Idempotent. The topic need not exist yet; the group then starts at its beginning. A conflict with
   * members that have lost their connection is `retryable`, since their leases will run out. The broker
   * sends RocketMQ's "members changed" request whenever a queue-ordered member should look again: at
   * members, routes, free locks or its own grants.
   *
   * `startedAtMs` decides whose tags are the group's. A consumer says `'now'` once, and after that repeats the
   * time that it was answered.
   */
  joinGroup: Call<
    MemberRef & {
      ordering: Ordering;
      tags: string;
      startedAtMs?: number | 'now' | undefined;
      from: StartPoint;
      leaseMs: number;
      retry: RetryPolicy;
    },
    { startedAtMs?: number | undefined }
  >;
  /** Releases whatever the member still holds. Idempotent. */
  leaveGroup: Call<MemberRef>;

  /**
   * Also the heartbeat, with no acks. After a reset, runs with an epoch below `resetEpoch` are void: the
   * member gives each back as soon as its running handler ends. `mixedKeys`: see `TopicDescription`.
   * A former member gets `LEASE_LOST`, here and from `commitQueues`, but what it finished may still count.
   */
  settleLanes: Call<MemberRef & { acks: LaneAck[] }, { resetEpoch: number; mixedKeys: boolean } & Heard>;

  /**
   * Takes or renews these locks, and renews the membership, for `leaseMs`. Locks that another holds are
   * left out of the answer. `members` are all that share the topic's queues, stock clients included.
   * A member that `isClosing` is no longer among them. `overruns`: why a queue's running handler is late.
   */
  lockQueues: Call<
    MemberRef & {
      queueIds: number[];
      isClosing?: boolean | undefined;
      overruns?: [queueId: number, reason: string][] | undefined;
    },
    { grants: QueueGrant[]; members: string[] } & Heard
  >;
  /** `release` frees the lock even if the epoch is old. The answer has the named locks that are still held. */
  commitQueues: Call<
    MemberRef & {
      commits: { queueId: number; epoch: number; offset: number; release?: boolean | undefined }[];
    },
    { grants: QueueGrant[] } & Heard
  >;
  /** Commits up to `offset`, and counts the failure of that attempt, once. No grant: the lock is lost. */
  failQueue: Call<
    MemberRef & { queueId: number; epoch: number; offset: number; attempt: number; error: string },
    { grant?: QueueGrant | undefined } & Heard
  >;

  /** Idempotent; `CONFLICT` if the topic exists with other options. */
  createTopic: Call<{ topic: string } & TopicOptions>;
  /** Changes the options that are given. `null` removes one. */
  configureTopic: Call<{
    topic: string;
    keyProperty?: string | null | undefined;
    modulo?: boolean | undefined;
    autoSplit?: TopicOptions['autoSplit'] | null;
  }>;
  resizeTopic: Call<{ topic: string; queues: number; force?: boolean | undefined }>;
  deleteTopic: Call<{ topic: string }>;
  listTopics: Call<Nothing, { topics: TopicSummary[] }>;
  describeTopic: Call<{ topic: string }, TopicDescription>;

  listGroups: Call<Nothing, { groups: GroupSummary[] }>;
  describeGroup: Call<{ group: string }, GroupDescription>;
  /** Creates the group if need be. What is unfinished before a time stays so, unless `skipUnfinished`. */
  resetGroup: Call<Reset, ResetCounts>;
  /** Changes nothing. It is a call of its own, since a broker that ignored a flag would really reset. */
  previewReset: Call<Reset, ResetCounts>;
  /** `CONFLICT` while it has members. */
  deleteGroup: Call<{ group: string }>;

  explainKey: Call<LaneRef, Wire<KeyExplanation>>;
  listKeys: Call<SubscriptionRef & { limit: number }, { lanes: Wire<LaneSummary>[] }>;
  /** `retried` is false if the lane was neither parked nor backing off. */
  retryKey: Call<LaneRef, { retried: boolean }>;
  /** `skipped` is false if the head is not at `position`. `CONFLICT` (retryable) while a handler has it. */
  skipKey: Call<LaneRef & { position: number }, { skipped: boolean }>;

  /** Those that are neither redriven nor purged, oldest first. */
  listDeadLetters: Call<{ group: string; limit: number }, DeadLetterList>;
  /** Both take a bounded step through the dead letters below `before`; repeat with it until `done`. */
  redriveDeadLetters: Call<{ group: string; before?: number | undefined }, DeadLetterStep>;
  purgeDeadLetters: Call<{ group: string; before?: number | undefined }, DeadLetterStep>;

  /** Asked of a name server. */
  describeCluster: Call<Nothing, { shards: ShardStatus[] }>;
}

interface DeadLetterList {
  total: number;
  deadLetters: Wire<DeadLetter>[];
  /** Where those in `total` end. A dead-letter topic that is made again has another id, and the same offsets. */
  end?: { topicId: number; offset: number } | undefined;
}

interface DeadLetterStep {
  count: number;
  before: number;
  done: boolean;
}

export type CallName = keyof Calls;
export type CallRequest<Name extends CallName> = Calls[Name]['request'];
export type CallResponse<Name extends CallName> = Calls[Name]['response'];

export const CALL_CODES: Readonly<Record<CallName, number>> = {
  openProducer: 24_010,
  closeProducer: 24_011,
  joinGroup: 24_020,
  leaveGroup: 24_021,
  settleLanes: 24_022,
  lockQueues: 24_023,
  commitQueues: 24_024,
  failQueue: 24_025,
  createTopic: 24_100,
  configureTopic: 24_101,
  resizeTopic: 24_102,
  deleteTopic: 24_103,
  listTopics: 24_104,
  describeTopic: 24_105,
  listGroups: 24_110,
  describeGroup: 24_111,
  resetGroup: 24_112,
  deleteGroup: 24_113,
  previewReset: 24_114,
  explainKey: 24_120,
  listKeys: 24_121,
  retryKey: 24_122,
  skipKey: 24_123,
  listDeadLetters: 24_130,
  redriveDeadLetters: 24_131,
  purgeDeadLetters: 24_132,
  describeCluster: 24_140,
};

/** Fields that ordermq adds to RocketMQ's own requests. A real RocketMQ ignores them. */
export const ExtraField = {
  /** On route, cluster, pull and offset requests: "1" from our client. */
  ourClient: 'ordermq',
  /** On a pull by a queue-ordered member: its id. Messages that the group finished by key are left out. */
  member: 'member',
  /** On a pull's response: the `LaneScope`, whose `global` is "true" or "false". */
  scopeId: 'scopeId',
  global: 'global',
  /**
   * How often the group has been reset on this topic. It is on the response to a read of the offset, and
   * to a pull. A commit that carries an old one is refused with `GROUP_RESET`.
   */
  generation: 'generation',
  /** On a pull's response: the group's committed offset, if any. A pull from there has seen every reset. */
  committed: 'committed',
  /** On the response to a pull or a fetch of lanes. See `MemberRef.seenPosition`. */
  logPosition: 'logPosition',
} as const;
