import { type ErrorCode, hasCode, OrderMqError, quote } from '../../model/errors.ts';
import type { Frame } from '../../protocol/remoting/frame.ts';
import type { OperationName, RequestOf, ResponseOf } from '../../server/service/operations.ts';
import { call } from '../transport/call.ts';
import type { RemotingClient } from '../transport/remoting-client.ts';
import type { Connection, Request, RequestOptions } from '../transport/connection.ts';
import type { Route, Shard } from '../transport/route.ts';
import { retrying } from '../transport/waiting.ts';

/** The requests behind one call of `Admin`. Each is retried on its own, and all share one deadline. */
export class AdminOperation {
  /** Whether a shard may have got one of its requests twice. */
  hasRepeated = false;
  readonly #remoting: RemotingClient;
  readonly #timeoutMs: number;
  readonly #signal: AbortSignal | undefined;
  readonly #deadlineMs: number;

  constructor(remoting: RemotingClient, timeoutMs: number, signal: AbortSignal | undefined) {
    this.#remoting = remoting;
    this.#timeoutMs = timeoutMs;
    this.#signal = signal;
    this.#deadlineMs = performance.now() + timeoutMs;
  }

  /** With a new deadline, for the next step of work that has no bound. */
  renewed(): AdminOperation {
    return new AdminOperation(this.#remoting, this.#timeoutMs, this.#signal);
  }

  /** Makes steps until one is `done`, each with a deadline of its own. */
  async inSteps<Step extends { done: boolean }>(
    take: (operation: AdminOperation, last: Step | undefined) => Promise<Step>,
  ): Promise<Step> {
    let last: Step | undefined;
    while (!last?.done) last = await take(this.renewed(), last);
    return last;
  }

  /** Never empty. */
  shards(): Promise<Shard[]> {
    return this.#retrying(async (options) => {
      const shards = await this.#remoting.shards(options);
      if (shards.length === 0) throw new OrderMqError('UNAVAILABLE', 'The name server knows of no broker');
      return shards;
    });
  }

  route(topic: string): Promise<Route> {
    return this.#retrying((options) => this.#remoting.route(topic, options));
  }

  /** Name servers hear of a change a moment after the broker has made it. */
  awaitRoute(topic: string, isCurrent: (route: Route) => boolean): Promise<Route> {
    return this.#retrying(async (options) => {
      const route = await unless('TOPIC_NOT_FOUND', this.#remoting.route(topic, options));
      if (route && isCurrent(route)) return route;
      throw new OrderMqError('TIMEOUT', `The name server does not show the new queues of ${quote(topic)}`);
    });
  }

  askNameServer(request: Request): Promise<Frame> {
    return this.#retrying((options) => this.#remoting.askNameServer(request, options));
  }

  async tellEveryNameServer(request: Request): Promise<void> {
    await this.#retrying((options) => this.#remoting.askEveryNameServer(request, options));
  }

  /** One of RocketMQ's requests. */
  request(shard: Shard, request: Request, accept: readonly number[] = []): Promise<Frame> {
    return this.#atLeader(shard, (connection, options) =>
      connection.request(request, { ...options, accept }),
    );
  }

  /** One of ours, which a real RocketMQ is never sent. */
  async call<Name extends OperationName>(
    shard: Shard,
    name: Name,
    request: RequestOf<Name>,
  ): Promise<ResponseOf<Name>> {
    requireOrderMq([shard], name);
    const reply = await this.#atLeader(shard, (connection, options) =>
      call(connection, name, request, options),
    );
    // Late, so that a program that only sends and consumes never loads zod.
    (await import('./reply-schemas.ts')).checkReply(name, reply);
    return reply;
  }

  callEach<Name extends OperationName>(
    shards: readonly Shard[],
    name: Name,
    request: RequestOf<Name>,
  ): Promise<ResponseOf<Name>[]> {
    return Promise.all(shards.map((shard) => this.call(shard, name, request)));
  }

  /** For what only some of the shards may have. Fails with `absent` only if none has it. */
  callWherePresent<Name extends OperationName>(
    shards: readonly Shard[],
    name: Name,
    request: RequestOf<Name>,
    absent: ErrorCode,
  ): Promise<ResponseOf<Name>[]> {
    const calls = shards.map((shard) => this.call(shard, name, request));
    return wherePresent(calls, absent);
  }

  #atLeader<T>(
    shard: Shard,
    attempt: (connection: Connection, options: RequestOptions) => Promise<T>,
  ): Promise<T> {
    let isRetry = false;
    return this.#retrying(async (options) => {
      const fresh = isRetry ? await this.#remoting.shards(options) : [];
      this.hasRepeated ||= isRetry;
      isRetry = true;
      const current = fresh.find(({ name }) => name === shard.name) ?? shard;
      return attempt(this.#remoting.connectionTo(current), options);
    });
  }

  #retrying<T>(attempt: (options: RequestOptions) => Promise<T>): Promise<T> {
    const signal = this.#signal;
    const timeoutMs = this.#deadlineMs - performance.now();
    return retrying((remainingMs) => attempt({ timeoutMs: remainingMs, signal }), { timeoutMs, signal });
  }
}

export function requireOrderMq(shards: readonly Shard[], feature: string): void {
  const stock = shards.find(({ isOrderMq }) => !isOrderMq);
  if (!stock) return;
  const problem = `${feature} needs an ordermq broker, and ${quote(stock.name)} is a RocketMQ broker`;
  throw new OrderMqError('UNSUPPORTED', problem);
}

/** The answers that are not the refusal `absent`. Fails with that only if all are. */
export async function wherePresent<T>(calls: Promise<T>[], absent: ErrorCode): Promise<T[]> {
  const answers = await Promise.all(calls.map((answer) => unless(absent, answer)));
  const present = answers.filter((answer) => answer !== undefined);
  return present.length > 0 ? present : Promise.all(calls);
}

/** Turns one expected refusal into `undefined`. */
export async function unless<T>(code: ErrorCode, answer: Promise<T>): Promise<T | undefined> {
  try {
    return await answer;
  } catch (error) {
    if (hasCode(error, code)) return undefined;
    throw error;
  }
}
