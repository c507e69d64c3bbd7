// A stock consumer that gives up on a message sends the message itself, as a new one. Of the place where it
// was, that says only the topic, without its namespace. The rest is found by the message's id.
import type { Subscription } from '../../core/groups/subscription.ts';
import type { Topic } from '../../core/topics/topic.ts';
import type { IndexEntry } from '../../model/log.ts';
import { type MessageRecord, Property, SystemFlag } from '../../model/message.ts';
import type { Store } from '../../store/store.ts';
import { yieldToEventLoop } from './job.ts';
import { readRecordIfIntact } from './read-records.ts';

type Copy = Pick<MessageRecord, 'body' | 'properties' | 'systemFlags'>;

/** By queue, the offset of the message that was last taken for an original. Not stored. */
const lastTaken = new WeakMap<Subscription, Map<number, number>>();

/** The message that a group's consumer has sent back, which the group has therefore not finished. */
export async function findUnfinishedOriginal(
  store: Store,
  subscription: Subscription,
  copy: Copy,
): Promise<MessageRecord | undefined> {
  const { topic, floorOf } = subscription;
  if (!topic) return undefined;
  const taken = lastTaken.get(subscription) ?? new Map<number, number>();
  lastTaken.set(subscription, taken);
  const isUnfinished = (entry: IndexEntry): boolean =>
    entry.offset >= floorOf(entry.queueId) && subscription.isAddressedBy(entry);

  // Applications send one `Message` several times, and it keeps its id.
  let first: MessageRecord | undefined;
  for await (const record of withIdOf(store, topic, copy, isUnfinished, floorOf)) {
    first ??= record;
    if (!mayHaveSameBody(record, copy) || record.offset <= (taken.get(record.queueId) ?? -1)) continue;
    taken.set(record.queueId, record.offset);
    return record;
  }
  return first;
}

/** The message that a dead letter was made from, if it does not say, and retention has left that. */
export async function findOriginalOfLetter(
  store: Store,
  topic: Topic,
  letter: MessageRecord,
): Promise<MessageRecord | undefined> {
  for await (const record of withIdOf(store, topic, letter, ({ position }) => position < letter.position)) {
    if (mayHaveSameBody(record, letter)) return record;
  }
  return undefined;
}

async function* withIdOf(
  store: Store,
  topic: Topic,
  { properties: { [Property.id]: id } }: Copy,
  isCandidate: (entry: IndexEntry) => boolean,
  floorOf?: (queueId: number) => number,
): AsyncGenerator<MessageRecord> {
  if (id === undefined) return;
  for await (const entries of store.catalog.find(topic.id, { id }, 0, floorOf)) {
    for (const entry of entries.filter(isCandidate)) {
      const record = await readRecordIfIntact(store, entry);
      if (record?.properties[Property.id] === id) yield record;
    }
    await yieldToEventLoop();
  }
}

/** The consumer has decompressed the body, and compresses a large one in its own way. */
function mayHaveSameBody(a: Copy, b: Copy): boolean {
  return ((a.systemFlags | b.systemFlags) & SystemFlag.compressed) !== 0 || a.body.equals(b.body);
}
