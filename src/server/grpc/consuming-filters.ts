import { messageOf } from '../../model/errors.ts';
import { filterOf, type FilterText } from '../../model/message-filter.ts';
import { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import { Refusal } from '../../protocol/grpc/status.ts';

export function filterIn(filter: v2.IFilterExpression | null | undefined): Partial<FilterText> {
  const expression = filter?.expression ?? '';
  return filter?.type === v2.FilterType.SQL ? { filter: expression } : { tags: expression || '*' };
}

export function checkFilter(text: Partial<FilterText>): void {
  try {
    filterOf(text);
  } catch (error) {
    throw new Refusal(v2.Code.ILLEGAL_FILTER_EXPRESSION, messageOf(error));
  }
}
