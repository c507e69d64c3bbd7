import { OrderMqError } from '../../model/errors.ts';
import { anyAccount } from '../service/rights.ts';
import { clientRpcs } from './clients.ts';
import { CONSUMING_HOOKS, CONSUMING_RPCS } from './consuming.ts';
import { PRODUCING_RPCS } from './producing.ts';
import { PRODUCING_HOOKS } from './producing-checks.ts';
import { ROUTE_RPCS } from './routes.ts';
import type { ClientHooks, Rpcs } from './rpc.ts';

export const CLIENT_HOOKS: readonly ClientHooks[] = [CONSUMING_HOOKS, PRODUCING_HOOKS];

const BY_OFFSET = 'reading by offset over gRPC. Use a push consumer or a simple consumer';

/** Every method of the service. The compiler demands each, with its rights. */
export const RPCS: Rpcs = {
  ...ROUTE_RPCS,
  ...clientRpcs(CLIENT_HOOKS),
  ...PRODUCING_RPCS,

  PullMessage: refused(`PullMessage, or any ${BY_OFFSET}`),
  GetOffset: refused(`GetOffset, or any ${BY_OFFSET}`),
  UpdateOffset: refused(`UpdateOffset, or any ${BY_OFFSET}`),
  QueryOffset: refused(`QueryOffset, or any ${BY_OFFSET}`),
  SyncLiteSubscription: refused('lite topics. A message group already fails and waits by itself'),

  ...CONSUMING_RPCS,
};

function refused(what: string): { rights(): void; run(): never } {
  return {
    rights: anyAccount,
    run() {
      throw new OrderMqError('UNSUPPORTED', `ordermq does not support ${what}`);
    },
  };
}
