import { OrderMqError } from '../../model/errors.ts';
import { type MessageRecord, Property, SystemFlag } from '../../model/message.ts';
import { positionId, positionInId } from '../../protocol/message/message-record.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import { ExtraField } from '../../protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../protocol/remoting/codes.ts';
import { type ReceivedMessage, toMessage } from '../message.ts';
import type { Shard } from '../transport/route.ts';
import { type AdminOperation, requireOrderMq } from './admin-operation.ts';
import { byAge } from './merge.ts';
import type { FindMessagesOptions } from './options.ts';

/** A message as it is stored, apart from any group. */
export interface StoredMessage extends Omit<ReceivedMessage, 'lane' | 'attempt'> {
  /** Set while a delayed message waits. It gets another `offset` and `position` when it is due. */
  dueAt?: Date;
}

export async function findMessages(
  operation: AdminOperation,
  shards: readonly Shard[],
  { topic, key, id }: FindMessagesOptions,
  limit: number,
): Promise<StoredMessage[]> {
  const wanted: unknown = key ?? id;
  if (typeof wanted !== 'string' || wanted === '' || (key !== undefined && id !== undefined)) {
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      'Find messages by one of key and id, a string that is not empty',
    );
  }
  requireOrderMq(shards, 'findMessages');

  const fields = {
    topic,
    key: wanted,
    maxNum: limit,
    beginTimestamp: 0,
    endTimestamp: Number.MAX_SAFE_INTEGER,
    _UNIQUE_KEY_QUERY: id !== undefined,
    [ExtraField.ourClient]: 1,
  };
  const findOn = async (shard: Shard): Promise<StoredMessage[]> => {
    const { body } = await operation.request(shard, { code: RequestCode.findByKey, fields }, [
      ResponseCode.notFound,
    ]);
    const records = decodeRecords(body);
    if (records.length === 0 && id !== undefined)
      records.push(...(await readAt(operation, shard, topic, id)));
    return records.sort((a, b) => a.position - b.position).map((record) => toStored(record, shard.name));
  };
  return (await Promise.all(shards.map(findOn))).flat().sort(byAge).slice(-limit);
}

/** The message whose store host and position make up `id`. */
async function readAt(
  operation: AdminOperation,
  shard: Shard,
  topic: string,
  id: string,
): Promise<MessageRecord[]> {
  const position = positionInId(id);
  if (!Number.isSafeInteger(position)) return [];
  const request = {
    code: RequestCode.fetchByPosition,
    fields: { topic, offset: position, [ExtraField.ourClient]: 1 },
  };
  const { body } = await operation.request(shard, request, [ResponseCode.systemError]);
  return decodeRecords(body).filter(
    (record) => record.topic === topic && positionId(record.storeHost, record.position) === id.toUpperCase(),
  );
}

export function toStored(record: MessageRecord, shardName: string): StoredMessage {
  const { lane: _lane, attempt: _attempt, ...stored } = toMessage(record, shardName);
  if (!(record.systemFlags & SystemFlag.waiting)) return stored;
  return { ...stored, dueAt: new Date(Number(record.properties[Property.deliverAtMs])) };
}
