import type { Handlers } from './network/exchange.ts';
import { CONSUMING_HANDLERS } from './requests/consuming.ts';
import { DEAD_LETTER_HANDLERS } from './requests/dead-letters.ts';
import { GROUP_HANDLERS } from './requests/groups.ts';
import { KEY_HANDLERS } from './requests/keys.ts';
import { PRODUCING_HANDLERS } from './requests/producing.ts';
import { TOPIC_HANDLERS } from './requests/topics.ts';
import { STOCK_ADMIN_HANDLERS } from './stock/admin.ts';
import { LOOKUP_HANDLERS } from './stock/lookup.ts';
import { MEMBERSHIP_HANDLERS } from './stock/membership.ts';
import { NAME_SERVER_HANDLERS } from './stock/name-server.ts';
import { OFFSET_HANDLERS } from './stock/offsets.ts';
import { PULL_HANDLERS } from './stock/pull.ts';
import { SEND_HANDLERS } from './stock/send.ts';
import { UNSUPPORTED_HANDLERS } from './stock/unsupported.ts';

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
