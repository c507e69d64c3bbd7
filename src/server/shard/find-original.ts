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

/** The message that a group's consumer has sent back, which the group has therefore not finished. It is a guess if the consumer has another that fits as well. */
export async function findUnfinishedOriginal(
  store: Store,
  subscription: Subscription,
  copy: Copy,
): Promise<{ record: MessageRecord; isGuess: boolean } | undefined> {
  const { topic, floorOf, moves } = subscription;
  if (!topic) return undefined;
  const taken = lastTaken.get(subscription) ?? new Map<number, number>();
  lastTaken.set(subscription, taken);
  let match: MessageRecord | undefined;
  const isCandidate = (entry: IndexEntry): boolean =>
    entry.offset >= floorOf(entry.queueId) &&
    subscription.isAddressedBy(entry) &&
    (!match || entry.offset < moves.reachOf(entry.queueId));

  // Applications send one `Message` several times, and it keeps its id.
  let first: MessageRecord | undefined;
  let count = 0;
  for await (const record of withIdOf(store, topic, copy, isCandidate, floorOf)) {
    first ??= record;
    count++;
    if (!mayHaveSameBody(record, copy) || record.offset <= (taken.get(record.queueId) ?? -1)) continue;
    if (match) return { record: match, isGuess: true };
    taken.set(record.queueId, record.offset);
    match = record;
  }
  return first && { record: match ?? first, isGuess: !match && count > 1 };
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
    for (const entry of entries) {
      if (!isCandidate(entry)) continue;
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
