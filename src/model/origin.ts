// A delay, a dead letter and a redrive each store a message anew, at another position. Every such copy names
// the record that it began as, so that a consumer can tell that it is the same message.
import { type MessageRecord, Property } from './message.ts';

/** A rolled-back log gives a position out again, but at another time. */
export type Origin = Pick<MessageRecord, 'position' | 'storedAtMs'>;

/** Nothing for a record that is no copy. */
export function originOf({ properties }: Pick<MessageRecord, 'properties'>): Origin | undefined {
  const text = properties[Property.origin];
  const match = text && /^(\d{1,16})@(\d{1,15})$/.exec(text);
  return match ? { position: Number(match[1]), storedAtMs: Number(match[2]) } : undefined;
}

/** The value of `Property.origin` for a copy of this record. */
export function originForCopyOf(record: Origin & Pick<MessageRecord, 'properties'>): string {
  const { position, storedAtMs } = originOf(record) ?? record;
  return `${position}@${storedAtMs}`;
}
