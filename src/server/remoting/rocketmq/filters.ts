// RocketMQ writes a filter as the name of its language and an expression.
import * as z from 'zod';
import { hasCode, OrderMqError, quote } from '../../../model/errors.ts';
import { filterOf, type MessageFilter } from '../../../model/message-filter.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { decodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import { toRefusal } from '../../../protocol/remoting/refusal.ts';
import { checkMayConsume } from '../../service/rights.ts';
import { checked } from '../../service/schemas.ts';
import type { RemotingOperations, Reply } from '../exchange.ts';

export const SUBSCRIPTION = z.object({
  topic: z.string(),
  subString: z.string().nullish(),
  // C++ writes a long as text.
  subVersion: z.coerce.number().catch(0),
  expressionType: z.string().max(64).nullish(),
});
const CHECK = z.object({ group: z.string(), subscriptionData: SUBSCRIPTION });

type StockSubscription = Pick<z.infer<typeof SUBSCRIPTION>, 'expressionType' | 'subString'>;

const decodeCheck = (body: Buffer): z.infer<typeof CHECK> => checked(CHECK, decodeDialect(body));

export const FILTER_OPERATIONS: RemotingOperations = {
  // A consumer with an SQL92 filter asks this as it starts, and fails to start if it is refused.
  [RequestCode.checkFilter]: {
    rights(exchange) {
      const { group, subscriptionData } = exchange.body(decodeCheck);
      checkMayConsume(exchange.access, group, [subscriptionData]);
    },
    run(exchange) {
      const filter = filterOrRefusal(exchange.body(decodeCheck).subscriptionData);
      return filter instanceof OrderMqError ? badFilterReply(filter) : {};
    },
  },
};

export function filterTypeOf(expressionType: string | null | undefined): MessageFilter['type'] {
  if (!expressionType) return 'TAG';
  if (expressionType === 'TAG' || expressionType === 'SQL92') return expressionType;
  const problem = `ordermq does not support ${quote(expressionType)} filters, only TAG and SQL92`;
  throw new OrderMqError('UNSUPPORTED', problem);
}

export function badFilterReply(error: OrderMqError): Reply {
  return { ...toRefusal(error), code: ResponseCode.badFilter };
}

/** One bad filter in a heartbeat must not cost the client its place in its other groups. */
export function filterOrRefusal({
  expressionType,
  subString,
}: StockSubscription): MessageFilter | OrderMqError {
  try {
    const expression = subString ?? '';
    return filterOf(filterTypeOf(expressionType) === 'TAG' ? { tags: expression } : { filter: expression });
  } catch (error) {
    if (hasCode(error, 'INVALID_ARGUMENT', 'UNSUPPORTED')) return error;
    throw error;
  }
}
