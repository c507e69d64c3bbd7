import { OrderMqError } from '../../../model/errors.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { anyAccount } from '../../service/rights.ts';
import type { RemotingOperations } from '../exchange.ts';

export const popUnsupported = (): OrderMqError =>
  new OrderMqError('UNSUPPORTED', 'ordermq does not support pop consumption: leave clientRebalance on');

const refuse = (error: () => OrderMqError) => (): never => {
  throw error();
};

/** Features that are refused by name, rather than by their request code alone. */
export const UNSUPPORTED_OPERATIONS: RemotingOperations = {
  [RequestCode.assignQueues]: {
    rights: anyAccount,
    run: refuse(popUnsupported),
  },
  [RequestCode.setConsumeMode]: {
    rights: anyAccount,
    run: refuse(popUnsupported),
  },
  [RequestCode.pop]: {
    rights: anyAccount,
    run: refuse(popUnsupported),
  },
};
