import type { MessageQueue } from '../../model/descriptions.ts';
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import { checkGroupName, checkTopicName } from '../../model/names.ts';
import { type ReceivedMessage, toMessage } from '../message.ts';
import {
  checkInteger,
  checkOptionNames,
  CLIENT_OPTIONS,
  type ClientOptions,
  type OptionNames,
  TIMER_MS_MAX,
  type WaitOptions,
} from '../options.ts';
import { RemotingClient } from '../transport/remoting-client.ts';
import type { Connection, RequestOptions } from '../transport/connection.ts';
import { abortable, retrying } from '../transport/waiting.ts';
import { invalid, signalOf, toFilter } from './options.ts';
import { ShardLeaders } from './shard-leaders.ts';
import { commitOffset, pull, type Pulled, readOffset } from './stock-requests.ts';

export interface PullConsumerOptions extends ClientOptions {
  group: string;
  /** How long a call keeps trying while the broker cannot be reached. Default: 30,000. */
  timeoutMs?: number | undefined;
}

export interface PullOptions extends WaitOptions {
  /** Default: 32. Fewer may come, even if the queue has more. */
  maxMessages?: number | undefined;
  /** How long to wait if there is no message. Default: 0. */
  waitMs?: number | undefined;
  /** `'*'` (the default), or tags as in `'created || paid'`. */
  tags?: string | undefined;
  /** In place of `tags`: SQL92 over a message's properties, as in `"region = 'eu' AND total > 100"`. */
  filter?: string | undefined;
}

export interface PullResult {
  /** In the queue's order. Empty only if there is nothing more for now, or if the offset has `moved`. */
  messages: ReceivedMessage[];
  /** Where to pull next, and what to commit once these messages are handled. */
  nextOffset: number;
  /**
   * Set if the queue does not have the offset that was asked for. If retention has deleted it, `messages` begin
   * with the oldest that is kept. If it is past the end there are none, and `nextOffset` is the broker's advice.
   */
  moved?: true;
}

const OPTIONS: OptionNames<PullConsumerOptions> = { ...CLIENT_OPTIONS, group: true, timeoutMs: true };
const PULL_OPTIONS: OptionNames<PullOptions> = {
  maxMessages: true,
  waitMs: true,
  tags: true,
  filter: true,
  signal: true,
};
const ATTEMPT_TIMEOUT_MS = 10_000;

/**
 * Reads queues at offsets of the caller's choosing. It takes no locks: sharing queues between processes, and
 * handling each queue's messages in order, are the caller's work.
 */
export class PullConsumer implements AsyncDisposable {
  readonly #group: string;
  readonly #timeoutMs: number;
  readonly #remoting: RemotingClient;
  readonly #shards: ShardLeaders;
  /** By queue: how many resets of the group the caller's offsets are known to have seen. */
  readonly #generations = new Map<string, string | undefined>();
  /** By queue: the last commit, which the next waits for, so that a retry cannot undo a later commit. */
  readonly #commits = new Map<string, Promise<unknown>>();
  #isClosed = false;

  constructor(options: PullConsumerOptions) {
    checkOptionNames('PullConsumer', options, OPTIONS);
    checkGroupName(options.group);
    this.#group = options.group;
    this.#timeoutMs = checkInteger('timeoutMs', options.timeoutMs ?? 30_000, 1, TIMER_MS_MAX);
    this.#remoting = new RemotingClient(options);
    this.#shards = new ShardLeaders(this.#remoting);
  }

  /** The topic's readable queues. Rejects with `TOPIC_NOT_FOUND` if there is no such topic. */
  async queues(topic: string, options: WaitOptions = {}): Promise<MessageQueue[]> {
    const signal = signalOf('queues', options);
    this.#checkOpen();
    checkTopicName(topic);
    const route = await retrying((timeoutMs) => this.#shards.route(topic, { timeoutMs, signal }), {
      timeoutMs: this.#timeoutMs,
      signal,
    });
    return [...route.readQueues];
  }

  /**
   * Messages from `offset` on. A pull stops before a body that cannot be decompressed, and one that begins with
   * it rejects with `DATA_DAMAGED`.
   */
  async pull(queue: MessageQueue, offset: number, options: PullOptions = {}): Promise<PullResult> {
    const name = this.#checkQueue(queue);
    checkOptionNames('pull', options, PULL_OPTIONS);
    checkInteger('offset', offset, 0);
    const maxMessages = Math.min(
      checkInteger('maxMessages', options.maxMessages ?? 32, 1),
      LIMITS.readMessages,
    );
    const filter = toFilter(options);
    const waitEndsAtMs = performance.now() + checkInteger('waitMs', options.waitMs ?? 0, 0);
    const request = { group: this.#group, queue, filter, maxMessages, maxBytes: LIMITS.readBytes };
    const waitMs = (): number =>
      Math.min(LIMITS.waitMs, Math.max(0, Math.ceil(waitEndsAtMs - performance.now())));

    for (let moved = false; ;) {
      const pulled = await this.#ask(queue, options.signal, (connection, requestOptions) =>
        pull(connection, { ...request, offset, waitMs: waitMs() }, requestOptions),
      );
      if (!this.#generations.has(name) || offset === pulled.committed) {
        this.#generations.set(name, pulled.generation);
      }
      moved ||= pulled.status === 'expired' || pulled.status === 'moved';
      const isAtEnd = pulled.status === 'end' || pulled.nextOffset === offset;
      if (pulled.records.length > 0 || pulled.status === 'moved' || (isAtEnd && waitMs() === 0)) {
        return { ...toResult(pulled, queue), ...(moved && { moved }) };
      }
      offset = pulled.nextOffset;
    }
  }

  /**
   * Stores the offset that the group reads next. Rejects with `GROUP_RESET` if the group has been reset since
   * this consumer began reading the queue: call `committed`, and go on from there.
   */
  async commit(queue: MessageQueue, nextOffset: number, options: WaitOptions = {}): Promise<void> {
    const signal = signalOf('commit', options);
    const name = this.#checkQueue(queue);
    const offset = checkInteger('nextOffset', nextOffset, 0);
    const commit = { group: this.#group, queue, offset, generation: this.#generations.get(name) };
    const committing = Promise.resolve(this.#commits.get(name)).then(() =>
      this.#ask(queue, signal, (connection, options) => commitOffset(connection, commit, options)),
    );
    this.#commits.set(
      name,
      committing.catch(() => {}),
    );
    await abortable(committing, signal);
  }

  /** The offset that the group reads next, or `undefined` if it has committed none. */
  async committed(queue: MessageQueue, options: WaitOptions = {}): Promise<number | undefined> {
    const signal = signalOf('committed', options);
    const name = this.#checkQueue(queue);
    const { offset, generation } = await this.#ask(queue, signal, (connection, options) =>
      readOffset(connection, { group: this.#group, queue }, options),
    );
    this.#generations.set(name, generation);
    return offset;
  }

  /** Waits for commits that are under way. Other calls reject with `CLOSED`. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#commits.values());
    this.#remoting.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #ask<T>(
    { brokerName }: MessageQueue,
    signal: AbortSignal | undefined,
    use: (connection: Connection, options: RequestOptions) => Promise<T>,
  ): Promise<T> {
    const attempt = (remainingMs: number): Promise<T> => {
      const options = { timeoutMs: Math.min(remainingMs, ATTEMPT_TIMEOUT_MS), signal };
      return this.#shards.on(brokerName, (connection) => use(connection, options), signal);
    };
    return retrying(attempt, { timeoutMs: this.#timeoutMs, signal });
  }

  #checkOpen(): void {
    if (this.#isClosed) throw new OrderMqError('CLOSED', 'The consumer is closed');
  }

  /** Gives a name that only this queue has. */
  #checkQueue(queue: MessageQueue): string {
    this.#checkOpen();
    if (typeof queue?.brokerName !== 'string') throw invalid('queue', 'one of those from queues()', queue);
    checkTopicName(queue.topic);
    checkInteger('queueId', queue.queueId, 0, LIMITS.queuesPerTopic - 1);
    return JSON.stringify([queue.topic, queue.brokerName, queue.queueId]);
  }
}

function toResult({ records, scope, nextOffset }: Pulled, { brokerName }: MessageQueue): PullResult {
  const messages: ReceivedMessage[] = [];
  let bodyBytes = 0;
  for (const record of records.toArray()) {
    // Compressed bodies may be far larger than the answer that brought them.
    if (bodyBytes > LIMITS.frameBytes) return { messages, nextOffset: record.offset };
    try {
      messages.push(toMessage(record, brokerName, scope, { byQueue: true }));
    } catch (error) {
      if (messages.length === 0) throw error;
      return { messages, nextOffset: record.offset };
    }
    bodyBytes += messages.at(-1)!.body.length;
  }
  return { messages, nextOffset };
}
