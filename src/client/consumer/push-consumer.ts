import type { Ordering } from '../../model/consuming.ts';
import { OrderMqError } from '../../model/errors.ts';
import type { WaitOptions } from '../options.ts';
import { RemotingClient } from '../transport/remoting-client.ts';
import { abortable, abortError } from '../transport/waiting.ts';
import { Consumption } from './consumption.ts';
import {
  type BatchHandler,
  type BatchOptions,
  type Handler,
  type Handling,
  inBatches,
  oneByOne,
} from './handler.ts';
import { type PushConsumerOptions, type Settings, signalOf, toSettings } from './options.ts';
import { Reporter } from './reporter.ts';

/**
 * Calls a handler for each message of its topics, in order within each lane, sharing the work with the other
 * members of its group. It reconnects by itself.
 *
 * ```ts
 * await using consumer = new PushConsumer({ nameServer, group: 'billing', topic: 'orders' });
 * await consumer.start(async (message, { signal }) => charge(message.body, signal));
 * ```
 */
export class PushConsumer implements AsyncDisposable {
  readonly #options: PushConsumerOptions;
  readonly #settings: Settings;
  readonly #reporter: Reporter;
  #consumption: Consumption | undefined;
  #isPaused = false;
  #isClosed = false;

  constructor(options: PushConsumerOptions) {
    this.#settings = toSettings(options);
    this.#options = { ...options };
    this.#reporter = new Reporter(this.#options);
    // Refuses a bad address now, and connects to nothing.
    new RemotingClient(options).close();
  }

  /** The ordering in force. Once started on a real RocketMQ, it is `'queue'` whatever was asked for. */
  get ordering(): Ordering {
    return this.#consumption?.ordering ?? this.#settings.ordering;
  }

  /** Its SQL92 filter, in the form that a group's description shows. Nothing if it has several topics. */
  get filter(): string | undefined {
    const { subscriptions } = this.#settings;
    return subscriptions.length === 1 ? subscriptions[0]!.filter.text.filter : undefined;
  }

  /**
   * For a readiness probe: whether it has started, is not closing, and is a live member for every topic at every
   * shard. Pausing does not change it.
   */
  get isConnected(): boolean {
    return this.#consumption?.isConnected ?? false;
  }

  /** How many messages `idempotent` has dropped as repeats in this consumer. */
  get droppedRepeats(): number {
    return this.#consumption?.link.droppedRepeats ?? 0;
  }

  get paused(): boolean {
    return this.#isPaused;
  }

  /**
   * Joins the group, and resolves once it has. The topic need not exist yet. Rejects if the group refuses this
   * member, or after `startTimeoutMs` without an answer; it may then be called again.
   */
  async start(handler: Handler, options: WaitOptions = {}): Promise<void> {
    return this.#start(oneByOne(handler), signalOf('start', options));
  }

  /**
   * In place of `start`, for a handler that takes many messages at once. A batch spans lanes, and has each lane's
   * messages in order. One that fails is split until the bad message stands alone. `concurrency` counts batches.
   */
  async startBatch(handler: BatchHandler, options: BatchOptions = {}): Promise<void> {
    return this.#start(inBatches(handler, options), options.signal);
  }

  async #start(handling: Handling, signal: AbortSignal | undefined): Promise<void> {
    if (this.#isClosed) throw new OrderMqError('CLOSED', 'The consumer is closed');
    if (this.#consumption) throw new OrderMqError('CONFLICT', 'The consumer has already been started');
    if (signal?.aborted) throw abortError(signal);
    const consumption = new Consumption(this.#options, this.#settings, this.#reporter, handling);
    this.#consumption = consumption;
    consumption.setPaused(this.#isPaused);
    try {
      await abortable(consumption.start(), signal);
    } catch (error) {
      await consumption.close();
      this.#consumption = undefined;
      throw error;
    }
  }

  /**
   * Starts no more messages until `resume`. Running handlers finish. Under `ordering: 'key'` the other members
   * take over; under `'queue'` this one keeps its queues.
   */
  pause(): void {
    this.#isPaused = true;
    this.#consumption?.setPaused(true);
  }

  resume(): void {
    this.#isPaused = false;
    this.#consumption?.setPaused(false);
  }

  /**
   * Starts no more messages, waits for running handlers, commits and leaves the group, so that nothing is
   * repeated. A handler may call this, but must not await it. If `signal` aborts, so do the running handlers'
   * signals; the call rejects, and closing goes on in the background.
   */
  async close(options: WaitOptions = {}): Promise<void> {
    const signal = signalOf('close', options);
    this.#isClosed = true;
    const consumption = this.#consumption;
    if (!consumption) return;
    try {
      await abortable(consumption.close(), signal);
    } catch (error) {
      consumption.interruptHandlers(new OrderMqError('CLOSED', 'The consumer is closing', { cause: error }));
      throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
