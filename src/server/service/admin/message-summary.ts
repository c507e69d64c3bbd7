import type { MessageSummary, Wire } from '../../../model/descriptions.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { type MessageRecord, Property, SystemFlag } from '../../../model/message.ts';
import { positionId } from '../../../protocol/message/message-record.ts';
import { readRecordIfIntact } from '../../shard/read-records.ts';
import type { RequestContext } from '../context.ts';

const PREVIEW_BYTES = 200;

/** A damaged message is summarized from the index alone: it is the one that an operator most needs to see. */
export async function summarize(
  context: RequestContext,
  topic: string,
  entry: IndexEntry,
): Promise<{ summary: Wire<MessageSummary>; record: MessageRecord | undefined }> {
  const record = await readRecordIfIntact(context.shard.store, entry);
  return { summary: summaryOf(context, topic, entry, record), record };
}

export function summaryOf(
  { shard, client }: RequestContext,
  topic: string,
  entry: IndexEntry,
  record: MessageRecord | undefined,
): Wire<MessageSummary> {
  const { key, tag, queueId, offset, position, storedAtMs } = entry;
  const isText = record && !(record.systemFlags & SystemFlag.compressed);
  return {
    id: record?.properties[Property.id] ?? positionId(client.storeHost, position),
    key,
    tag,
    queue: { topic, brokerName: shard.name, queueId },
    offset,
    position,
    storedAt: storedAtMs,
    // Streaming, so that a character that is cut in two is left out.
    preview: isText
      ? new TextDecoder().decode(record.body.subarray(0, PREVIEW_BYTES), { stream: true })
      : undefined,
  };
}
