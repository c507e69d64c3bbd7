// A delay, a dead letter, a redrive and a replay each store a message anew, at another position. Every such copy
// names the record that it began as, so that a consumer can tell that it is the same message.
import { type MessageRecord, Property } from './message.ts';

/** A rolled-back log gives a position out again, but at another time. */
type Stamp = Pick<MessageRecord, 'position' | 'storedAtMs'>;

export interface Origin extends Stamp {
  /** For a replay, and its own copies: where the message had its turn in its lane. */
  readonly replayOf?: Stamp & Pick<MessageRecord, 'queueId'>;
}

type Stored = Stamp & Pick<MessageRecord, 'properties'>;

const ORIGIN = /^(\d{1,16})@(\d{1,15})(?:\/(\d{1,16})@(\d{1,15})\/(\d{1,5}))?$/;

/** Nothing for a record that is no copy. */
export function originOf({ properties }: Pick<MessageRecord, 'properties'>): Origin | undefined {
  const text = properties[Property.origin];
  const match = text && ORIGIN.exec(text);
  if (!match) return undefined;
  const origin = { position: Number(match[1]), storedAtMs: Number(match[2]) };
  if (match[3] === undefined) return origin;
  const replayOf = { position: Number(match[3]), storedAtMs: Number(match[4]), queueId: Number(match[5]) };
  return { ...origin, replayOf };
}

/** The value of `Property.origin` for a copy of this record. */
export function originForCopyOf(record: Stored): string {
  return originOf(record) ? record.properties[Property.origin]! : textOf(record);
}

/** The same for a replay. */
export function originForReplayOf(record: Stored & Pick<MessageRecord, 'queueId'>): string {
  return `${textOf(originOf(record) ?? record)}/${textOf(record)}/${record.queueId}`;
}

function textOf({ position, storedAtMs }: Stamp): string {
  return `${position}@${storedAtMs}`;
}
