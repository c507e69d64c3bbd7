export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

/** Limits that both ends of a connection rely on. Where RocketMQ has the same limit, it has its value. */
export const LIMITS = {
  frameBytes: 16 * MIB,
  headerBytes: 256 * KIB,
  jsonDepth: 32,
  /** Of a request's body: enough to lock or commit every queue of the largest topic. */
  jsonValues: 131_072,
  bodyBytes: 4 * MIB,
  propertiesBytes: 32_767,
  keyBytes: KIB,
  tagBytes: KIB,
  tagExpressionBytes: 32 * KIB,
  sqlExpressionBytes: 32 * KIB,
  /** Of brackets and `NOT`. */
  sqlDepth: 64,
  sqlComparisons: 256,
  sqlListValues: 4096,
  topicNameBytes: 127,
  groupNameBytes: 255,
  memberIdBytes: 512,
  queuesPerTopic: 16_384,
  /** Of a handler's error text, which is cut to this. */
  errorChars: 1000,
  /** How long a handler may put a message off, at a time. */
  retryAfterMs: 7 * 86_400_000,
  /** Of one sequenced send. A single message may take it past `batchBytes`. */
  batchMessages: 1024,
  batchBytes: MIB,
  /** Sequenced sends that a producer may have unanswered at one shard. */
  batchesInFlight: 8,
  /** A shard remembers a silent producer for longer than this, so its retries stay idempotent. */
  sendTimeoutMs: 3_600_000,
  /** Of one pull or one delivery of lanes. A single message may take it past `readBytes`. */
  readMessages: 8192,
  readBytes: 4 * MIB,
  /** How long the broker holds a request that waits for messages. */
  waitMs: 60_000,
  leaseMsMin: 100,
  leaseMsMax: 3_600_000,
} as const;
