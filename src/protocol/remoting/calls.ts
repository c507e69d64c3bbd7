// What ordermq adds to RocketMQ's requests.

/** These operations have a request code of their own. Any other travels by its name, as `RequestCode.operation`. */
export const CALL_CODES = {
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
  explainKey: 24_120,
  listKeys: 24_121,
  retryKey: 24_122,
  skipKey: 24_123,
  listDeadLetters: 24_130,
  redriveDeadLetters: 24_131,
  purgeDeadLetters: 24_132,
  describeCluster: 24_140,
} as const;

/** Fields that ordermq adds to RocketMQ's own requests. A real RocketMQ ignores them. */
export const ExtraField = {
  /** On route, cluster, pull and offset requests: "1" from our client. */
  ourClient: 'ordermq',
  operation: 'operation',
  /** On an operation, or its response, whose body has bytes behind its JSON: the length of the JSON. */
  jsonBytes: 'jsonBytes',
  /** On a refusal in a tunnel: neither this request nor any later one in that tunnel is ever started. */
  notStarted: 'notStarted',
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
  /** On a lookup by key: the oldest matches from a position on, or the newest before one. */
  fromPosition: 'fromPosition',
  beforePosition: 'beforePosition',
  /** On its response: "1" if some were left out. */
  hasMore: 'hasMore',
} as const;
