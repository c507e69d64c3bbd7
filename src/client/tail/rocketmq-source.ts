import pLimit from 'p-limit';
import type { StartPoint } from '../../model/consuming.ts';
import type { MessageQueue } from '../../model/descriptions.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { KIB } from '../../model/limits.ts';
import { keyOf, type MessageRecord } from '../../model/message.ts';
import { TOOLS_GROUP } from '../../model/names.ts';
import { findOffset, pull } from '../consumer/stock-requests.ts';
import { pause } from '../transport/waiting.ts';
import type { Source, TailPlan } from './source.ts';

const POLL_INTERVAL_MS = 250;
const PULL = { group: TOOLS_GROUP, maxMessages: 32, maxBytes: 256 * KIB, waitMs: 0 };
const REQUESTS_MAX = 16;

interface QueueCursor {
  readonly queue: MessageQueue;
  offset: number;
  records: MessageRecord[];
  /** The round of its last pull. */
  pulledIn: number;
  isAtEnd: boolean;
}

/**
 * RocketMQ serves only queues, and a key changes its queue when their number does. So they are merged by position.
 * A message is held until every other queue has a later one, or was found empty after this one had arrived.
 */
export class RocketMqSource implements Source {
  readonly #plan: TailPlan;
  readonly #shard: string;
  readonly #cursors = new Map<number, QueueCursor>();
  #readable: QueueCursor[] = [];
  #round = 0;
  #fromMs = 0;

  constructor(plan: TailPlan, shard: string) {
    this.#plan = plan;
    this.#shard = shard;
  }

  async start(from: StartPoint): Promise<void> {
    if (typeof from === 'number') this.#fromMs = from;
    await this.#findQueues(from);
  }

  async read(): Promise<MessageRecord[]> {
    const { key, request } = this.#plan;
    if (this.#readable.every(({ records, isAtEnd }) => isAtEnd && records.length === 0))
      await pause(POLL_INTERVAL_MS, request.signal);
    await this.#findQueues('first');
    const round = ++this.#round;
    await eachOf(this.#unsure(this.#oldest()), (cursor) => this.#pull(cursor, round));

    const merged: MessageRecord[] = [];
    for (let next = this.#oldest(); next && this.#unsure(next).length === 0; next = this.#oldest())
      merged.push(next.records.shift()!);
    // RocketMQ 4 finds the message nearest to a time, which may be before it.
    return merged.filter(
      ({ storedAtMs, properties }) =>
        storedAtMs >= this.#fromMs && (key === undefined || keyOf(properties) === key),
    );
  }

  #oldest(): QueueCursor | undefined {
    let oldest: QueueCursor | undefined;
    for (const cursor of this.#cursors.values())
      if ((cursor.records[0]?.position ?? Infinity) < (oldest?.records[0]!.position ?? Infinity))
        oldest = cursor;
    return oldest;
  }

  /** The queues that may have a message from before the first of `oldest`. */
  #unsure(oldest: QueueCursor | undefined): QueueCursor[] {
    return this.#readable.filter(
      ({ records, isAtEnd, pulledIn }) =>
        records.length === 0 && !(oldest && isAtEnd && pulledIn > oldest.pulledIn),
    );
  }

  async #findQueues(from: StartPoint): Promise<void> {
    const { leaders, topic, request } = this.#plan;
    const { readQueues } = await leaders.route(topic, request).catch((cause: unknown) => {
      if (!(cause instanceof OrderMqError && cause.code === 'TOPIC_NOT_FOUND')) throw cause;
      // A name server says the same of a deleted topic and of one whose brokers are restarting.
      throw new OrderMqError('UNAVAILABLE', `No broker has the topic ${quote(topic)}`, { cause });
    });
    const queues = readQueues.filter(({ brokerName }) => brokerName === this.#shard);
    const added = queues.filter(({ queueId }) => !this.#cursors.has(queueId));
    await eachOf(added, async (queue) => {
      const offset = await leaders.on(this.#shard, (link) => findOffset(link, queue, from, request));
      this.#cursors.set(queue.queueId, { queue, offset, records: [], pulledIn: 0, isAtEnd: false });
    });
    if (queues.length === 0) throw new OrderMqError('UNAVAILABLE', 'It has no readable queue of the topic');
    this.#readable = queues.map(({ queueId }) => this.#cursors.get(queueId)!);
  }

  async #pull(cursor: QueueCursor, round: number): Promise<void> {
    const { leaders, filter, request, notify } = this.#plan;
    const { queue, offset } = cursor;
    const { status, records, nextOffset } = await leaders.on(this.#shard, (connection) =>
      pull(connection, { ...PULL, queue, offset, filter }, request),
    );
    cursor.offset = nextOffset;
    cursor.records = records.toArray();
    cursor.pulledIn = round;
    cursor.isAtEnd = status === 'end' || nextOffset === offset;
    if (status !== 'expired' && status !== 'moved') return;
    const message = `Queue ${queue.queueId} on ${quote(this.#shard)} has no offset ${offset}. Reading goes on from ${nextOffset}`;
    notify({ code: 'MESSAGES_MISSED', message });
  }
}

/** Fails only when all have ended, so that no request of a failed round is answered during the next. */
async function eachOf<Item>(items: Item[], work: (item: Item) => Promise<void>): Promise<void> {
  const limit = pLimit(REQUESTS_MAX);
  const results = items.map((item) => limit(work, item));
  await Promise.allSettled(results);
  await Promise.all(results);
}
