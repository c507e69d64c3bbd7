// What the answers to RocketMQ's tools have in common.
import type { Topic } from '../../../../core/topics/topic.ts';
import type { MessageQueue } from '../../../../model/descriptions.ts';
import { OrderMqError, quote } from '../../../../model/errors.ts';
import type { MessageFilter } from '../../../../model/message-filter.ts';
import { yieldToEventLoop } from '../../../shard/job.ts';
import type { Shard } from '../../../shard/shard.ts';

/** Of the topics or groups that one request may create. */
export const BATCH_ENTRIES_MAX = 10_000;

export function queueOf(shard: Shard, topic: string, queueId: number): MessageQueue {
  return { brokerName: shard.name, queueId, topic };
}

/** When the message before `offset` was stored, or 0. */
export async function storedBefore(
  { store }: Shard,
  topic: Topic,
  queueId: number,
  offset: number,
): Promise<number> {
  const [entry] = offset > 0 ? await store.catalog.scanQueue(topic.id, queueId, offset - 1, 1) : [];
  return entry?.offset === offset - 1 ? entry.storedAtMs : 0;
}

export function subscriptionData(topic: string, filter: MessageFilter): object {
  // Without a version, a tool takes the time of day for it, and finds that no two members agree.
  return {
    topic,
    subString: filter.expression,
    tagsSet: [...filter.tags],
    expressionType: filter.type,
    subVersion: 0,
  };
}

export function settingUnsupported(name: string, value: unknown, reason?: string): OrderMqError {
  const setting = quote(`${name}=${typeof value === 'string' ? value : JSON.stringify(value)}`);
  return new OrderMqError('UNSUPPORTED', `ordermq does not support ${setting}${reason ? `; ${reason}` : ''}`);
}

/** Stops at the first that is refused, and says how far it came. */
export async function eachNamed<Entry extends { name: string }>(
  entries: readonly Entry[],
  apply: (entry: Entry) => Promise<void> | void,
): Promise<void> {
  for (const [done, entry] of entries.entries()) {
    try {
      await apply(entry);
    } catch (error) {
      if (!(error instanceof OrderMqError)) throw error;
      const progress = `Stopped at ${quote(entry.name)}, with ${done} of ${entries.length} done`;
      throw new OrderMqError(error.code, `${progress}. ${error.message}`, { cause: error });
    }
    if (done % 100 === 99) await yieldToEventLoop();
  }
}
