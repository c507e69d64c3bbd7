import type { CallRequest, CallResponse } from '../../protocol/calls.ts';
import type { MemberRef, Ordering } from '../../protocol/consuming.ts';
import { hasCode } from '../../protocol/errors.ts';
import { call } from '../transport/call.ts';
import type { Connection } from '../transport/connection.ts';
import type { Membership, SessionContext } from './session.ts';

type MemberCall = 'settleLanes' | 'lockQueues' | 'commitQueues' | 'failQueue';

/** A member's requests to an ordermq shard. If the shard no longer knows the member, the lease ends. */
export class OrderMqMembership implements Membership {
  readonly ref: MemberRef;
  readonly #context: SessionContext;
  readonly #ordering: Ordering;

  constructor(context: SessionContext, ordering: Ordering) {
    this.ref = { group: context.settings.group, topic: context.settings.topic, member: context.member };
    this.#context = context;
    this.#ordering = ordering;
  }

  async join(timeoutMs: number): Promise<void> {
    const { shards, shard, settings, from, closing } = this.#context;
    const { filter, leaseMs, retry } = settings;
    const request = { ...this.ref, ordering: this.#ordering, tags: filter.expression, from, leaseMs, retry };
    const options = { timeoutMs, signal: closing };
    await shards.on(shard, (connection) => call(connection, 'joinGroup', request, options), closing);
  }

  async leave(timeoutMs: number): Promise<void> {
    const { shards, shard } = this.#context;
    await shards.on(shard, (connection) => call(connection, 'leaveGroup', this.ref, { timeoutMs }));
  }

  call<Name extends MemberCall>(
    name: Name,
    request: Omit<CallRequest<Name>, keyof MemberRef>,
  ): Promise<CallResponse<Name>> {
    const { lease } = this.#context;
    const options = { timeoutMs: lease.requestTimeoutMs, signal: lease.ended };
    const whole = { ...this.ref, ...request } as CallRequest<Name>;
    return this.request((connection) => call(connection, name, whole, options));
  }

  async request<T>(use: (connection: Connection) => Promise<T>): Promise<T> {
    const { shards, shard, lease } = this.#context;
    try {
      return await shards.on(shard, use);
    } catch (error) {
      if (hasCode(error, 'LEASE_LOST')) lease.end();
      throw error;
    }
  }
}
