import type { RemotingOperations } from './exchange.ts';
import { EXTENSION_OPERATIONS } from './extensions/operations.ts';
import { STOCK_ADMIN_OPERATIONS } from './rocketmq/admin/operations.ts';
import { HELD_OPERATIONS } from './rocketmq/held.ts';
import { FILTER_OPERATIONS } from './rocketmq/filters.ts';
import { LOOKUP_OPERATIONS } from './rocketmq/lookup.ts';
import { MEMBERSHIP_OPERATIONS } from './rocketmq/membership.ts';
import { NAME_SERVER_OPERATIONS } from './rocketmq/name-server.ts';
import { OFFSET_OPERATIONS } from './rocketmq/offsets.ts';
import { PULL_OPERATIONS } from './rocketmq/pull.ts';
import { REPLY_OPERATIONS } from './rocketmq/replies.ts';
import { SEND_OPERATIONS } from './rocketmq/send.ts';
import { UNSUPPORTED_OPERATIONS } from './rocketmq/unsupported.ts';

/** RocketMQ's own requests are in `rocketmq/`, and those that ordermq adds in `extensions/`. */
export const REMOTING_OPERATIONS: RemotingOperations = {
  ...NAME_SERVER_OPERATIONS,
  ...SEND_OPERATIONS,
  ...HELD_OPERATIONS,
  ...REPLY_OPERATIONS,
  ...PULL_OPERATIONS,
  ...FILTER_OPERATIONS,
  ...OFFSET_OPERATIONS,
  ...MEMBERSHIP_OPERATIONS,
  ...LOOKUP_OPERATIONS,
  ...STOCK_ADMIN_OPERATIONS,
  ...UNSUPPORTED_OPERATIONS,
  ...EXTENSION_OPERATIONS,
};
