// Creating, reading and deleting groups, as RocketMQ's tools do it.
import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import type { Group } from '../../../../core/groups/group.ts';
import type { RetryPolicy } from '../../../../model/consuming.ts';
import { RequestCode } from '../../../../protocol/remoting/codes.ts';
import { decodeDialect, encodeDialect } from '../../../../protocol/remoting/json-dialect.ts';
import { createGroup, type WantedGroup } from '../../../service/admin/groups.ts';
import { anyAccount } from '../../../service/rights.ts';
import { checked, natural } from '../../../service/schemas.ts';
import type { Exchange, RemotingOperations } from '../../exchange.ts';
import { onField } from '../rights.ts';
import { BATCH_ENTRIES_MAX, eachNamed, settingUnsupported } from './shared.ts';

/** RocketMQ's default, which its tools send when none was given. */
const RETRY_MAX_TIMES = 16;

/** What holds for every group. These are RocketMQ's defaults. */
const FIXED = {
  consumeEnable: true,
  consumeFromMinEnable: true,
  consumeBroadcastEnable: true,
  retryQueueNums: 1,
  groupRetryPolicy: { type: 'CUSTOMIZED' },
  brokerId: 0,
  whichBrokerWhenConsumeSlowly: 1,
  notifyConsumerIdsChangedEnable: true,
  groupSysFlag: 0,
  consumeTimeoutMinute: 15,
  attributes: {},
};
/** mqadmin has other defaults for these than the Java API, and a request does not say whether one was given. */
const OTHER_DEFAULTS = {
  consumeFromMinEnable: false,
  consumeBroadcastEnable: false,
  subscriptionDataSet: [],
};

const GROUP_CONFIG = z.looseObject({
  groupName: z.string(),
  consumeMessageOrderly: z.boolean().nullish(),
  retryMaxTimes: natural.max(2 ** 31 - 1).nullish(),
});
const GROUP_CONFIGS = z.object({ groupConfigList: z.array(GROUP_CONFIG).max(BATCH_ENTRIES_MAX) });
type GroupConfig = z.infer<typeof GROUP_CONFIG>;

const configIn = (exchange: Exchange): GroupConfig =>
  exchange.body((body) => checked(GROUP_CONFIG, decodeDialect(body)));
const configsIn = (exchange: Exchange): GroupConfig[] =>
  exchange.body((body) => checked(GROUP_CONFIGS, decodeDialect(body))).groupConfigList;

export const GROUP_TOOL_OPERATIONS: RemotingOperations = {
  [RequestCode.updateGroup]: {
    rights: (exchange) => exchange.access.check('admin', 'group', configIn(exchange).groupName),
    run(exchange) {
      createGroup(exchange, wantedBy(configIn(exchange), exchange));
      return {};
    },
  },

  [RequestCode.updateGroups]: {
    rights(exchange) {
      for (const { groupName } of configsIn(exchange)) exchange.access.check('admin', 'group', groupName);
    },
    async run(exchange) {
      await eachNamed(
        configsIn(exchange).map((config) => wantedBy(config, exchange)),
        (group) => createGroup(exchange, group),
      );
      return {};
    },
  },

  // Its offsets go too, whatever `cleanOffset` says: kept, they would hold the log for a group that is gone.
  [RequestCode.deleteGroupInBroker]: {
    rights: onField('groupName', 'admin', 'group'),
    run(exchange) {
      const { groups } = exchange.shard.state;
      if (groups.find(exchange.text('groupName'))) groups.delete(exchange.text('groupName'));
      return {};
    },
  },

  [RequestCode.groupConfig]: {
    rights: onField('group', 'read', 'group'),
    run: (exchange) => ({
      body: encodeDialect(configOf(exchange.shard.state.groups.get(exchange.text('group')))),
    }),
  },

  [RequestCode.allGroupConfigs]: {
    rights: anyAccount,
    run({ shard, access }) {
      const groups = [...shard.state.groups].filter(({ name }) => access.canSee('group', name));
      const subscriptionGroupTable = new Map(groups.map((group) => [group.name, configOf(group)]));
      return { body: encodeDialect({ subscriptionGroupTable }) };
    },
  },
};

function wantedBy(config: GroupConfig, { shard }: Exchange): WantedGroup {
  const { groupName, consumeMessageOrderly, retryMaxTimes, ...settings } = config;
  for (const [name, value] of Object.entries(settings)) {
    const isDefault = [FIXED, OTHER_DEFAULTS].some((defaults: Record<string, unknown>) =>
      isDeepStrictEqual(withoutNulls(value), defaults[name]),
    );
    if (value !== null && !isDefault) throw settingUnsupported(name, value, reasonAgainst(name));
  }
  // What a tool was shown, or sends by default, must not make a group give up on messages.
  const shown = retryMaxTimesOf(shard.state.groups.find(groupName)?.settings.retry);
  const maxAttempts = (retryMaxTimes ?? shown) === shown ? undefined : retryMaxTimes! + 1;
  return { name: groupName, isOrderly: !!consumeMessageOrderly, maxAttempts };
}

/** As in RocketMQ it is for gRPC consumers, and ends in the dead letters. It cannot express any other policy. */
function retryMaxTimesOf(retry: RetryPolicy | undefined): number {
  const { maxAttempts, onExhausted } = retry ?? {};
  return maxAttempts && onExhausted === 'dead-letter' ? Math.min(maxAttempts, 2 ** 31) - 1 : RETRY_MAX_TIMES;
}

function reasonAgainst(setting: string): string | undefined {
  return setting === 'consumeEnable' ? 'stop its consumers, or make the topic write-only' : undefined;
}

/** A form sends what it was given back, and writes out the fields that were absent. */
function withoutNulls(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).filter(([, member]) => member !== null));
}

function configOf({ name, created, settings, subscriptions }: Group): object {
  const keepsOrder = [...subscriptions.values()].some(
    ({ terms }) => terms.ordering === 'key' || terms.usesLocks,
  );
  return {
    groupName: name,
    consumeMessageOrderly: created?.isOrderly ?? keepsOrder,
    retryMaxTimes: retryMaxTimesOf(settings.retry),
    ...FIXED,
  };
}
