import { OrderMqError } from '../../../model/errors.ts';
import { ExtraField } from '../../../protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { findMessages, readAt } from '../../service/lookup.ts';
import { anyAccount } from '../../service/rights.ts';
import type { RemotingOperations } from '../exchange.ts';
import { topicReader } from './rights.ts';
import { recordsFor } from './stock-records.ts';

export const LOOKUP_OPERATIONS: RemotingOperations = {
  [RequestCode.fetchByPosition]: {
    rights: anyAccount,
    async run(exchange) {
      return { body: recordsFor(exchange, await readAt(exchange, exchange.natural('offset'))) };
    },
  },

  [RequestCode.findByKey]: {
    rights: topicReader,
    async run(exchange) {
      const { shard, request } = exchange;
      const key = exchange.text('key');
      const { indexType, _UNIQUE_KEY_QUERY: isById } = request.fields;
      if (indexType === 'T' || exchange.has('lastKey'))
        throw new OrderMqError('UNSUPPORTED', 'ordermq does not find messages by tag, or from a lastKey on');
      const position = (field: string): number | undefined =>
        exchange.has(field) ? exchange.natural(field) : undefined;
      const found = await findMessages(exchange, {
        topic: exchange.text('topic'),
        lookup: isById === 'true' || indexType === 'U' ? { id: key } : { key },
        fromMs: exchange.integer('beginTimestamp', 0),
        untilMs: exchange.integer('endTimestamp', Infinity),
        limit: exchange.integer('maxNum', 64),
        fromPosition: position(ExtraField.fromPosition),
        beforePosition: position(ExtraField.beforePosition),
      });
      const fields = {
        indexLastUpdateTimestamp: shard.clock.wallMs(),
        indexLastUpdatePhyoffset: shard.store.catalog.end,
      };
      if (!found) return { code: ResponseCode.notFound, remark: 'No message matches', fields };
      const more = found.hasMore && exchange.has(ExtraField.ourClient) && { [ExtraField.hasMore]: 1 };
      return { fields: { ...fields, ...more }, body: recordsFor(exchange, found.records) };
    },
  },
};
