import { startBroker } from '../../../../src/broker.ts';
import { CLIENT_OF_SERVER, CLIENT_VERSIONS, SERVER_VERSIONS, type ClientVersion } from './maven.ts';
import { startRocketMq } from './rocketmq.ts';

export interface BrokerKind {
  name: string;
  isOurs: boolean;
  /** The Java clients to run on it. */
  javaVersions: readonly ClientVersion[];
  start: () => Promise<{ nameServer: string; address: string; close(): Promise<void> }>;
}

const brokerConfig = {
  enablePropertyFilter: true,
  traceTopicEnable: true,
  recallMessageEnable: true,
  transactionTimeOut: 2000,
  // 5.x notes decisions every 3 s. A check before that would have it store a committed message again.
  transactionOpBatchInterval: 100,
  transactionCheckInterval: 2000,
  transactionCheckMax: 100,
};

const QUICK_CHECKS = {
  transactionFirstCheckMs: 2000,
  transactionCheckIntervalMs: 2000,
  transactionChecksMax: 100,
};

const ROCKETMQ: BrokerKind[] = SERVER_VERSIONS.map((version) => ({
  name: `RocketMQ ${version}`,
  isOurs: false,
  javaVersions: [CLIENT_OF_SERVER[version]],
  start: async () => {
    const { nameServer, brokers, close } = await startRocketMq({ version, brokerConfig });
    return { nameServer, address: brokers[0].address, close };
  },
}));

const ORDERMQ: BrokerKind = {
  name: 'ordermq',
  isOurs: true,
  javaVersions: CLIENT_VERSIONS,
  start: async () => {
    const broker = await startBroker({ port: 0, vipChannel: true, ...QUICK_CHECKS });
    return { nameServer: broker.address, address: broker.address, close: () => broker.close() };
  },
};

/** The brokers for a test that must pass on each. */
export const BROKERS = [...ROCKETMQ, ORDERMQ];
