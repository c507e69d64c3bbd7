import type { StartPoint } from '../../model/consuming.ts';
import type { MessageQueue } from '../../model/descriptions.ts';
import { hasCode } from '../../model/errors.ts';
import type { RequestOptions } from '../transport/connection.ts';
import type { Subscription } from './options.ts';
import type { ConsumerParts, Session, SessionContext } from './session.ts';
import { ShardMember } from './shard-member.ts';
import { Wakeup } from './wakeup.ts';

export type Server = 'ordermq' | 'rocketmq';

/** ordermq says when a route changes, and a real RocketMQ does not. */
const LOOK_UP_INTERVAL_MS = { ordermq: 10_000, rocketmq: 2000 };
/** A real RocketMQ keeps a lock for a minute whatever is asked, and its own clients trust half of that. */
const LEASE_MS_MAX = { ordermq: Infinity, rocketmq: 30_000 };
/** Until then, progress that a missing shard has not heard of is kept for its return. */
const FORGET_SHARD_MS = 600_000;

export interface ReaderPlan {
  readonly subscription: Subscription;
  readonly server: Server;
  readonly isByQueue: boolean;
  readonly memberPrefix: string;
  readonly open: (context: SessionContext, reader: TopicReader) => Session;
}

/** One topic of a consumer: it finds the shards, and keeps a member at each. */
export class TopicReader {
  readonly #parts: ConsumerParts;
  readonly #plan: ReaderPlan;
  readonly #members = new Map<string, { member: ShardMember; listedAtMs: number }>();
  readonly #lookUpWakeup = new Wakeup();
  #readQueues: readonly MessageQueue[] = [];
  /** The shards to be a member at, as last looked up. */
  #listed: readonly string[] = [];
  #hasLookUpFailed = false;

  constructor(parts: ConsumerParts, plan: ReaderPlan) {
    this.#parts = parts;
    this.#plan = plan;
  }

  get topic(): string {
    return this.#plan.subscription.topic;
  }

  /** On all shards. Known only by queue. */
  get readQueues(): readonly MessageQueue[] {
    return this.#readQueues;
  }

  get members(): ShardMember[] {
    return [...this.#members.values()].map(({ member }) => member);
  }

  get isConnected(): boolean {
    if (this.#listed.length > 0) return this.#listed.every((shard) => this.memberAt(shard)?.isConnected);
    // A real RocketMQ has no route for a topic that does not exist yet, nor for one whose brokers are all gone.
    return !this.#hasLookUpFailed && this.members.every((member) => member.isConnected);
  }

  memberAt(shard: string): ShardMember | undefined {
    return this.#members.get(shard)?.member;
  }

  /**
   * Reads the route if queues matter, and finds the shards to be a member at. On ordermq that is all of them,
   * so that the group has its place before the topic exists. A RocketMQ cluster may serve a whole company.
   */
  async lookUp(options: Partial<RequestOptions>): Promise<void> {
    const { shards } = this.#parts;
    if (this.#plan.isByQueue) {
      try {
        this.#readQueues = (await shards.route(this.topic, options)).readQueues;
      } catch (error) {
        if (!hasCode(error, 'TOPIC_NOT_FOUND')) throw error;
        this.#readQueues = [];
      }
      this.promptSessions();
    }
    this.#listed =
      this.#plan.server === 'ordermq'
        ? (await shards.list(options)).map(({ name }) => name)
        : [...new Set(this.#readQueues.map(({ brokerName }) => brokerName))];
  }

  /** Joins the shards that `lookUp` found. */
  async join(timeoutMs: number): Promise<void> {
    const { from } = this.#parts.settings;
    await Promise.all(this.#listed.map((shard) => this.#add(shard, from, timeoutMs).joined));
  }

  /** Until the consumer closes. Never rejects. */
  async keepLookingUp(): Promise<void> {
    const { reporter, closing: signal } = this.#parts;
    for (;;) {
      await this.#lookUpWakeup.wait(this.#hasLookUpFailed ? 500 : LOOK_UP_INTERVAL_MS[this.#plan.server]);
      if (signal.aborted) return;
      try {
        await this.lookUp({ signal });
        if (!signal.aborted) this.#follow();
        this.#hasLookUpFailed = false;
      } catch (error) {
        reporter.error(error);
        this.#hasLookUpFailed = true;
      }
    }
  }

  promptLookUp(): void {
    this.#lookUpWakeup.notify();
  }

  promptSessions(): void {
    for (const { member } of this.#members.values()) member.session.prompt();
  }

  keepAlive(nowMs: number): void {
    for (const { member } of this.#members.values()) member.keepAlive(nowMs);
  }

  #follow(): void {
    const { settings, reporter } = this.#parts;
    // What a shard holds of the topic when it appears was sent after this consumer started.
    const from = settings.from === 'last' ? 'first' : settings.from;
    const nowMs = performance.now();
    for (const shard of this.#listed) {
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
    const { subscription, server, memberPrefix } = this.#plan;
    const open = (context: SessionContext): Session => this.#plan.open(context, this);
    const leaseMs = Math.min(this.#parts.settings.leaseMs, LEASE_MS_MAX[server]);
    const startedAtMs = this.members[0]?.seniority.startedAtMs ?? 'now';
    const plan = { shard, subscription, memberPrefix, from, leaseMs, startedAtMs, open };
    const member = new ShardMember(this.#parts, plan, timeoutMs);
    this.#members.set(shard, { member, listedAtMs: performance.now() });
    return member;
  }
}
