import { OrderMqError, quote } from '../../../model/errors.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { anyAccount } from '../../service/rights.ts';
import type { RemotingOperations } from '../exchange.ts';

export const popUnsupported = (): OrderMqError =>
  new OrderMqError('UNSUPPORTED', 'ordermq does not support pop consumption: leave clientRebalance on');

/** Nothing for tag filters. */
export function filterUnsupported(expressionType: string | undefined): OrderMqError | undefined {
  if (!expressionType || expressionType === 'TAG') return undefined;
  return new OrderMqError(
    'UNSUPPORTED',
    `ordermq does not support ${quote(expressionType)} filters, only tags`,
  );
}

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
  // Clients ask this only about filters other than tags.
  [RequestCode.checkFilter]: {
    rights: anyAccount,
    run: refuse(() => filterUnsupported('SQL92')!),
  },
};
