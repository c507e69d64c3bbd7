import { createHmac } from 'node:crypto';
import { messageOf } from '../../model/errors.ts';
import { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import { Refusal } from '../../protocol/grpc/status.ts';
import type { Accounts, Login } from '../security/accounts.ts';
import type { CallHeaders } from './headers.ts';

/** Go and C++ follow the key with a region, which may be empty, and a service: `key//Rocketmq`. */
const AUTHORIZATION =
  /^MQv2-HMAC-SHA1 Credential=(.+?)(?:\/[^/,]*\/RocketMQ)?, ?SignedHeaders=x-mq-date-time, ?Signature=([\da-f]{40})$/i;

/**
 * The signature covers the date alone, so whoever sees it can use it again. The date's age tells nothing either:
 * several clients write their local time as if it were UTC.
 */
export function authenticate(accounts: Accounts, { authorization, date }: CallHeaders): Login {
  const [, accessKey, signature] = AUTHORIZATION.exec(authorization) ?? [];
  try {
    return accounts.authenticateSigned(date && accessKey, signature?.toLowerCase(), (secretKey) =>
      createHmac('sha1', secretKey).update(date).digest('hex'),
    );
  } catch (error) {
    throw new Refusal(v2.Code.UNAUTHORIZED, messageOf(error), 'ACCESS_DENIED');
  }
}
