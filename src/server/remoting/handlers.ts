import { CONSUMING_HANDLERS } from '../service/consuming.ts';
import { DEAD_LETTER_HANDLERS } from '../service/dead-letters.ts';
import { GROUP_HANDLERS } from '../service/groups.ts';
import { KEY_HANDLERS } from '../service/keys.ts';
import { PRODUCING_HANDLERS } from '../service/producing.ts';
import { TOPIC_HANDLERS } from '../service/topics.ts';
import type { Handlers } from './exchange.ts';
import { STOCK_ADMIN_HANDLERS } from './rocketmq/admin.ts';
import { LOOKUP_HANDLERS } from './rocketmq/lookup.ts';
import { MEMBERSHIP_HANDLERS } from './rocketmq/membership.ts';
import { NAME_SERVER_HANDLERS } from './rocketmq/name-server.ts';
import { OFFSET_HANDLERS } from './rocketmq/offsets.ts';
import { PULL_HANDLERS } from './rocketmq/pull.ts';
import { SEND_HANDLERS } from './rocketmq/send.ts';
import { UNSUPPORTED_HANDLERS } from './rocketmq/unsupported.ts';

/** By request code: RocketMQ's own requests are in `stock/`, and those that ordermq adds in `requests/`. */
export const HANDLERS: Handlers = {
  ...NAME_SERVER_HANDLERS,
  ...SEND_HANDLERS,
  ...PULL_HANDLERS,
  ...OFFSET_HANDLERS,
  ...MEMBERSHIP_HANDLERS,
  ...LOOKUP_HANDLERS,
  ...STOCK_ADMIN_HANDLERS,
  ...UNSUPPORTED_HANDLERS,

  ...PRODUCING_HANDLERS,
  ...CONSUMING_HANDLERS,
  ...TOPIC_HANDLERS,
  ...GROUP_HANDLERS,
  ...KEY_HANDLERS,
  ...DEAD_LETTER_HANDLERS,
};
