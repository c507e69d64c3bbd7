// The broker's settings, as Java properties. Only what is named here is shown, so a new secret never is.
import { LIMITS } from '../../../../model/limits.ts';
import { CLUSTER_NAME } from '../../../../model/names.ts';
import { RequestCode } from '../../../../protocol/remoting/codes.ts';
import type { Settings } from '../../../settings.ts';
import type { Exchange, RemotingOperations, Reply } from '../../exchange.ts';
import { brokerAdmin } from '../rights.ts';

/** Those that RocketMQ has no name for. They are shown as `ordermq.<name>`. */
const OWN_SETTINGS: readonly (keyof Settings)[] = [
  'retentionMs',
  'retentionBytes',
  'dropUnfinished',
  'diskLimitBytes',
  'diskReserveBytes',
  'maxLanes',
  'resizeSettleMs',
  'logLevel',
];

export const CONFIGURATION_OPERATIONS: RemotingOperations = {
  [RequestCode.brokerConfig]: {
    rights: brokerAdmin,
    run(exchange) {
      const { settings } = exchange.shard;
      return asProperties({
        brokerClusterName: CLUSTER_NAME,
        brokerName: settings.shard,
        brokerId: 0,
        listenPort: portOf(exchange),
        flushDiskType: settings.flush === 'sync' ? 'SYNC_FLUSH' : 'ASYNC_FLUSH',
        fileReservedTime: settings.retentionMs / 3_600_000,
        mappedFileSizeCommitLog: settings.segmentBytes,
        maxMessageSize: LIMITS.bodyBytes,
        autoCreateTopicEnable: settings.autoCreateTopics,
        autoCreateSubscriptionGroup: true,
        defaultTopicQueueNums: settings.defaultQueues,
        aclEnable: !!settings.accounts,
        ...Object.fromEntries(OWN_SETTINGS.map((name) => [`ordermq.${name}`, settings[name]])),
      });
    },
  },

  [RequestCode.nameServerConfig]: {
    rights: brokerAdmin,
    // Every route keeps the queues of a shard that is down, which is what that setting is for.
    run: (exchange) => asProperties({ listenPort: portOf(exchange), orderMessageEnable: true }),
  },
};

const portOf = ({ peer }: Exchange): string => peer.brokerAddress.split(':').at(-1)!;

/** No value needs an escape: each is a number, a flag or a word. */
function asProperties(values: Readonly<Record<string, unknown>>): Reply {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  return { body: Buffer.from(given.map(([name, value]) => `${name}=${String(value)}\n`).join('')) };
}
