import { type MessageRecord, Property } from '../../model/message.ts';
import { originForReplayOf } from '../../model/origin.ts';
import type { Subscription } from '../groups/subscription.ts';
import { copyOf, type MessageWriter, queueIn } from './message-writer.ts';

/** Appends copies of a topic's messages to their lanes, for one group alone, as a redrive does with its letters. */
export function replayFor(
  writer: MessageWriter,
  { group, topic }: Subscription,
  records: readonly MessageRecord[],
  mayBeResized: boolean,
): void {
  const copies = records.map((record) => {
    const properties = { ...record.properties, [Property.origin]: originForReplayOf(record) };
    const queueId = queueIn(topic!, record, record.queueId, mayBeResized);
    return copyOf({ ...record, properties }, { [Property.onlyGroup]: group }, queueId);
  });
  writer.store(topic!, copies);
}
