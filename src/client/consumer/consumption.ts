import { randomBytes } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { Ordering, StartPoint } from '../../model/consuming.ts';
import type { MessageQueue } from '../../model/descriptions.ts';
import { hasCode, OrderMqError, quote } from '../../model/errors.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import type { Frame } from '../../protocol/remoting/frame.ts';
import { decodeDialect } from '../../protocol/remoting/json-dialect.ts';
import { ConsumerLink } from '../idempotence/consumer-link.ts';
import type { ClientOptions } from '../options.ts';
import { RemotingClient } from '../transport/remoting-client.ts';
import type { RequestOptions } from '../transport/connection.ts';
import { retrying } from '../transport/waiting.ts';
import { Credit } from './by-key/credit.ts';
import { LaneSession } from './by-key/lane-session.ts';
import { OrderMqQueues } from './by-queue/queue-broker.ts';
import { QueueSession } from './by-queue/queue-session.ts';
import { RocketMqQueues } from './by-queue/rocketmq-queues.ts';
import { Dispatcher, type Handler } from './dispatcher.ts';
import type { Settings } from './options.ts';
import type { Reporter } from './reporter.ts';
import type { ConsumerParts, Session, SessionContext } from './session.ts';
import { ShardMember } from './shard-member.ts';
import { ShardLeaders } from './shard-leaders.ts';
import { Wakeup } from './wakeup.ts';

/** ordermq says when a route changes, and a real RocketMQ does not. */
const LOOK_UP_INTERVAL_MS = { ordermq: 10_000, rocketmq: 2000 };
/** A real RocketMQ keeps a lock for a minute whatever is asked, and its own clients trust half of that. */
const LEASE_MS_MAX = { ordermq: Infinity, rocketmq: 30_000 };
/** Until then, progress that a missing shard has not heard of is kept for its return. */
const FORGET_SHARD_MS = 600_000;
/** Bounds on how long closing waits for a broker, once the last handler has ended. */
const CLOSE_WAIT_MS = { min: 2000, max: 10_000 };
/** How RocketMQ before 5.2 resets a group: it tells the members. */
const RESET_MEMBER_OFFSETS = 220;

/** A push consumer from `start` to `close`: it finds the shards, and keeps a member at each. */
export class Consumption {
  readonly link: ConsumerLink;
  readonly #remoting: RemotingClient;
  readonly #parts: ConsumerParts;
  readonly #credit: Credit;
  readonly #memberPrefix: string;
  readonly #closing = new AbortController();
  readonly #members = new Map<string, { member: ShardMember; listedAtMs: number }>();
  readonly #lookUpWakeup = new Wakeup();
  #server: 'ordermq' | 'rocketmq' = 'ordermq';
  #readQueues: readonly MessageQueue[] = [];
  #closed: Promise<void> | undefined;

  constructor(options: ClientOptions, settings: Settings, reporter: Reporter, handler: Handler) {
    this.#remoting = new RemotingClient(options, (request) => this.#hear(request));
    this.link = new ConsumerLink(
      settings.retry,
      () => this.ordering,
      (message) => reporter.notice({ code: 'REPEATS_DROPPED', message }),
    );
    const dispatcher = new Dispatcher(handler, settings, reporter, this.link, (nowMs) => {
      for (const { member } of this.#members.values()) member.keepAlive(nowMs);
    });
    const closing = this.#closing.signal;
    setMaxListeners(0, closing);
    this.#parts = { settings, reporter, dispatcher, closing, shards: new ShardLeaders(this.#remoting) };
    this.#credit = new Credit(settings.concurrency);
    this.#memberPrefix = `${settings.clientId}#${randomBytes(6).toString('hex')}`;
  }

  get ordering(): Ordering {
    return this.#server === 'ordermq' ? this.#parts.settings.ordering : 'queue';
  }

  async start(): Promise<void> {
    const { settings, reporter, closing: signal } = this.#parts;
    const deadlineMs = performance.now() + settings.startTimeoutMs;
    const shards = await retrying((timeoutMs) => this.#lookUpFirst({ timeoutMs, signal }), {
      timeoutMs: settings.startTimeoutMs,
      signal,
    });
    signal.throwIfAborted();
    if (this.ordering !== settings.ordering) {
      const message = `The server is a real RocketMQ, which cannot deliver by key. Ordering is by queue: a failing message stops its whole queue`;
      reporter.notice({ code: 'QUEUE_ORDERING', message });
    }
    const remainingMs = deadlineMs - performance.now();
    await Promise.all(shards.map((shard) => this.#add(shard, settings.from, remainingMs).joined));
    signal.throwIfAborted();
    void this.#keepLookingUp();
  }

  setPaused(isPaused: boolean): void {
    this.#parts.dispatcher.setPaused(isPaused || this.#closing.signal.aborted);
    this.#promptSessions();
  }

  /** No handler starts once this has been called. Never rejects. */
  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  interruptHandlers(reason: OrderMqError): void {
    this.#parts.dispatcher.interrupt(() => true, reason);
  }

  async #close(): Promise<void> {
    const { dispatcher, settings, reporter } = this.#parts;
    this.#closing.abort(new OrderMqError('CLOSED', 'The consumer is closed'));
    this.setPaused(true);
    this.#lookUpWakeup.notify();
    await dispatcher.whenIdle();
    this.link.flush();

    const members = [...this.#members.values()].map(({ member }) => member);
    const waitMs = Math.min(Math.max(settings.leaseMs, CLOSE_WAIT_MS.min), CLOSE_WAIT_MS.max);
    const timer = setTimeout(() => {
      const problem = `The broker did not confirm the last commits in ${waitMs} ms, so some messages may come again`;
      reporter.error(new OrderMqError('OUTCOME_UNKNOWN', problem));
      for (const member of members) member.abandon();
    }, waitMs);
    await Promise.all(members.map((member) => member.done));
    clearTimeout(timer);
    this.#remoting.close();
  }

  async #lookUpFirst(options: Partial<RequestOptions>): Promise<string[]> {
    // RocketMQ's proxy does not list its brokers.
    const shards = await this.#parts.shards.list(options).catch((error: unknown) => {
      if (!hasCode(error, 'UNSUPPORTED')) throw error;
    });
    if (shards?.length === 0) throw new OrderMqError('UNAVAILABLE', 'The name server knows of no broker');
    this.#server = shards?.every((shard) => shard.isOrderMq) ? 'ordermq' : 'rocketmq';
    return this.#lookUp(options);
  }

  /**
   * Reads the route if queues matter, and gives the shards to be a member at. On ordermq that is all of them,
   * so that the group has its place before the topic exists. A RocketMQ cluster may serve a whole company.
   */
  async #lookUp(options: Partial<RequestOptions>): Promise<string[]> {
    const { shards, settings } = this.#parts;
    if (this.ordering === 'queue') {
      try {
        this.#readQueues = (await shards.route(settings.topic, options)).readQueues;
      } catch (error) {
        if (!hasCode(error, 'TOPIC_NOT_FOUND')) throw error;
        this.#readQueues = [];
      }
      this.#promptSessions();
    }
    if (this.#server === 'ordermq') return (await shards.list(options)).map(({ name }) => name);
    return [...new Set(this.#readQueues.map(({ brokerName }) => brokerName))];
  }

  async #keepLookingUp(): Promise<void> {
    const { reporter, closing: signal } = this.#parts;
    for (let hasFailed = false; ;) {
      await this.#lookUpWakeup.wait(hasFailed ? 500 : LOOK_UP_INTERVAL_MS[this.#server]);
      if (signal.aborted) return;
      try {
        const shards = await this.#lookUp({ signal });
        if (!signal.aborted) this.#follow(shards);
        hasFailed = false;
      } catch (error) {
        reporter.error(error);
        hasFailed = true;
      }
    }
  }

  #follow(shards: string[]): void {
    const { settings, reporter } = this.#parts;
    // What a shard holds of the topic when it appears was sent after this consumer started.
    const from = settings.from === 'last' ? 'first' : settings.from;
    const nowMs = performance.now();
    for (const shard of shards) {
      const known = this.#members.get(shard);
      if (known) {
        known.listedAtMs = nowMs;
        continue;
      }
      this.#add(shard, from, settings.startTimeoutMs).joined.catch((error: unknown) => {
        reporter.error(error);
        this.#members.delete(shard);
      });
    }
    for (const [shard, { member, listedAtMs }] of this.#members) {
      if (nowMs < listedAtMs + FORGET_SHARD_MS) continue;
      member.abandon();
      this.#members.delete(shard);
    }
  }

  #add(shard: string, from: StartPoint, timeoutMs: number): ShardMember {
    const open = (context: SessionContext): Session => this.#openSession(context);
    const leaseMs = Math.min(this.#parts.settings.leaseMs, LEASE_MS_MAX[this.#server]);
    const [eldest] = this.#members.values();
    const startedAtMs = eldest?.member.seniority.startedAtMs ?? 'now';
    const plan = { shard, memberPrefix: this.#memberPrefix, from, leaseMs, startedAtMs, open };
    const member = new ShardMember(this.#parts, plan, timeoutMs);
    this.#members.set(shard, { member, listedAtMs: performance.now() });
    return member;
  }

  #openSession(context: SessionContext): Session {
    if (this.ordering === 'key') return new LaneSession(context, this.#credit);
    const readQueues = (): readonly MessageQueue[] => this.#readQueues;
    const broker =
      this.#server === 'ordermq'
        ? new OrderMqQueues(context, 'queue')
        : new RocketMqQueues(context, readQueues);
    return new QueueSession(context, broker, readQueues);
  }

  #promptSessions(): void {
    for (const { member } of this.#members.values()) member.session.prompt();
  }

  #hear(request: Frame): void {
    if (request.code === RequestCode.membersChanged) {
      this.#lookUpWakeup.notify();
      this.#promptSessions();
    } else if (request.code === RESET_MEMBER_OFFSETS) {
      this.#reset(request);
    }
  }

  #reset({ fields, body }: Frame): void {
    const { settings, reporter } = this.#parts;
    if (fields.group !== settings.group || fields.topic !== settings.topic) return;
    const { offsetTable } = decodeDialect(body) as { offsetTable: Record<string, number> };
    for (const [queue, offset] of Object.entries(offsetTable)) {
      const { brokerName, queueId } = JSON.parse(queue) as MessageQueue;
      const session = this.#members.get(brokerName)?.member.session;
      if (session instanceof QueueSession) session.move(queueId, offset);
    }
    reporter.notice({ code: 'OFFSET_MOVED', message: `The group was reset on ${quote(settings.topic)}` });
  }
}
