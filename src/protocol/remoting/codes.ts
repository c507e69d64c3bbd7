/** RocketMQ's request codes, and ours that carry binary bodies. Our JSON calls are in `calls.ts`. */
export const RequestCode = {
  send: 10,
  pull: 11,
  findByKey: 12,
  readOffset: 14,
  commitOffset: 15,
  updateTopic: 17,
  updateTopics: 18,
  allTopicConfigs: 21,
  brokerConfig: 26,
  statistics: 28,
  offsetAtTime: 29,
  maxOffset: 30,
  minOffset: 31,
  oldestStoreTime: 32,
  fetchByPosition: 33,
  heartbeat: 34,
  unregister: 35,
  sendBack: 36,
  endTransaction: 37,
  members: 38,
  checkTransaction: 39,
  membersChanged: 40,
  lock: 41,
  unlock: 42,
  checkFilter: 46,
  putSetting: 100,
  getSetting: 101,
  deleteSetting: 102,
  route: 105,
  clusterInfo: 106,
  updateGroup: 200,
  allGroupConfigs: 201,
  topicOffsets: 202,
  groupConnections: 203,
  producerConnections: 204,
  topicList: 206,
  deleteGroupInBroker: 207,
  groupProgress: 208,
  deleteTopicInBroker: 215,
  deleteTopicInNameServer: 216,
  updateGroups: 225,
  groupsOfTopic: 300,
  systemTopicsInNameServer: 304,
  systemTopicsInBroker: 305,
  consumerStatus: 307,
  consumeDirectly: 309,
  sendCompact: 310,
  rates: 315,
  allProgress: 317,
  nameServerConfig: 319,
  sendBatch: 320,
  queueIndex: 321,
  reply: 324,
  replyCompact: 325,
  allProducers: 328,
  topicConfig: 351,
  groupConfig: 352,
  litePull: 361,
  recallMessage: 370,
  resetOffsets: 222,
  assignQueues: 400,
  setConsumeMode: 401,
  pop: 200_050,

  /** See `sequenced-send.ts`. */
  sendSequenced: 24_000,
  /** See `delivery.ts`. */
  fetchLanes: 24_001,
  /** These three are between the nodes of a cluster. See `forwarding/proof.ts`. */
  greetNode: 24_090,
  openTunnel: 24_091,
  cancelRequest: 24_092,
  /** From the broker, and one-way: what a shard tells a client unasked. */
  notice: 24_098,
  /** One of the service's operations, by its name in `ExtraField.operation`. Both bodies are JSON. */
  operation: 24_099,
} as const;

/** From the broker to a stock push consumer, which drops the queues that are named and takes them anew. */
export const RECALL_CODE = 220;
/** From the broker to a stock producer: the reply to one of its requests. */
export const REPLY_DELIVERY_CODE = 326;

export const ResponseCode = {
  success: 0,
  systemError: 1,
  busy: 2,
  unsupported: 3,
  flushTimeout: 10,
  noReplica: 11,
  replicaTimeout: 12,
  messageIllegal: 13,
  unavailable: 14,
  /** How RocketMQ's proxy refuses a request that names no broker. */
  versionUnsupported: 15,
  noPermission: 16,
  topicUnknown: 17,
  noNewMessage: 19,
  nothingMatched: 20,
  offsetMoved: 21,
  notFound: 22,
  badFilter: 23,
  subscriptionUnknown: 24,
  groupUnknown: 26,
  badParameter: 29,
  consumerOffline: 206,
  flowControl: 215,
  illegalOperation: 604,
  goAway: 1500,
} as const;

/** Bits of a pull's `sysFlag` field. */
export const PullFlag = { commit: 1, mayWait: 2, hasSubscription: 4 } as const;

/** Bits of a route's `perm` field. */
export const Permission = { read: 4, write: 2, template: 1 } as const;
