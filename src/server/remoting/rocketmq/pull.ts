import { OrderMqError } from '../../../model/errors.ts';
import { MIB } from '../../../model/limits.ts';
import type { MessageFilter } from '../../../model/message-filter.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { pull, type PullOutcome, type PullRequest } from '../../service/pull/pull.ts';
import { endOffset } from '../../shard/queue-offsets.ts';
import type { Exchange } from '../exchange.ts';
import type { RemotingOperations, Reply } from '../exchange.ts';
import { badFilterReply, filterOrRefusal, filterTypeOf } from './filters.ts';
import { readerOf } from './offsets.ts';
import { stockConsumer } from './rights.ts';
import { recordsFor } from './stock-records.ts';

const CODES: Readonly<Record<PullOutcome['status'], number>> = {
  found: ResponseCode.success,
  unmatched: ResponseCode.nothingMatched,
  none: ResponseCode.noNewMessage,
  moved: ResponseCode.offsetMoved,
};

export const PULL_OPERATIONS: RemotingOperations = {
  [RequestCode.pull]: {
    rights: stockConsumer,
    run: answerPull,
  },
  [RequestCode.litePull]: {
    rights: stockConsumer,
    run: answerPull,
  },
};

async function answerPull(exchange: Exchange): Promise<Reply> {
  const { expressionType, subscription: subString } = exchange.request.fields;
  const isNamed = exchange.integer('sysFlag', 0) & PullFlag.hasSubscription;
  const filter = isNamed ? filterOrRefusal({ expressionType, subString }) : undefined;
  if (filter instanceof OrderMqError) return badFilterReply(filter);
  const request = requestOf(exchange, filter);
  const outcome = await pull(exchange, request);
  if (!outcome)
    return { code: ResponseCode.subscriptionUnknown, remark: 'The subscription is not known yet' };

  const { shard } = exchange;
  const { queueId } = request;
  const { status, records, nextOffset, topic } = outcome;
  const fields: Record<string, string | number | boolean | undefined> = {
    nextBeginOffset: nextOffset,
    minOffset: topic.minOffset(queueId),
    maxOffset: endOffset(shard.store.catalog, topic, queueId),
    suggestWhichBrokerId: 0,
  };
  if (!request.isStock) {
    const scope = shard.scopeOf(topic);
    fields[ExtraField.scopeId] = scope.id;
    fields[ExtraField.global] = scope.global;
    fields[ExtraField.generation] = outcome.generation;
    fields[ExtraField.logPosition] = shard.store.catalog.end;
    fields[ExtraField.committed] = outcome.committed;
  }
  return { code: CODES[status], fields, body: records && recordsFor(exchange, records) };
}

function requestOf(exchange: Exchange, filter: MessageFilter | undefined): PullRequest {
  const { fields, language } = exchange.request;
  const flags = exchange.integer('sysFlag', 0);
  return {
    ...readerOf(exchange),
    offset: exchange.integer('queueOffset'),
    member: fields[ExtraField.member] || undefined,
    filter,
    filterType: filterTypeOf(fields.expressionType),
    // Only Java is known to number its subscription in each pull.
    filterVersion: language === 'JAVA' ? exchange.integer('subVersion', 0) : 0,
    commitOffset: flags & PullFlag.commit ? exchange.integer('commitOffset') : undefined,
    maxMessages: exchange.integer('maxMsgNums', 32),
    maxBytes: exchange.integer('maxMsgBytes', MIB),
    waitMs: flags & PullFlag.mayWait ? exchange.integer('suspendTimeoutMillis', 0) : 0,
  };
}
