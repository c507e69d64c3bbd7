import pLimit, { type LimitFunction } from 'p-limit';
import type { Clock } from '../../core/context.ts';
import { encodeHost, formatAddress } from '../../model/address.ts';
import { OrderMqError } from '../../model/errors.ts';
import { EMPTY_BODY } from '../../protocol/remoting/frame.ts';
import type { BrokerNode } from '../node/node.ts';
import { PEER_LIMITS } from '../remoting/limits.ts';
import { type Client, nextClientId, type Notice, RequestContext } from '../service/context.ts';
import { WithBody } from '../service/definition.ts';
import { LongPolls } from '../service/long-polls.ts';
import { run } from '../service/run.ts';
import { checked } from '../service/schemas.ts';
import type { Answer, Call, CallerIdentity } from './call.ts';

/** A caller at the shard that this node leads. It is what a tunnel's `Peer` is at any other. */
export class LocalClient implements Client {
  readonly id = nextClientId();
  readonly address: string;
  readonly bornHost: Buffer;
  readonly brokerAddress: string;
  readonly storeHost: Buffer;
  isOpen = true;
  lastHeardMs: number;
  readonly #identity: CallerIdentity;
  readonly #node: BrokerNode;
  readonly #clock: Clock;
  readonly #longPolls = new LongPolls<Call>();
  #searches: LimitFunction | undefined;
  #reads: LimitFunction | undefined;

  constructor(identity: CallerIdentity, node: BrokerNode, clock: Clock) {
    this.address = formatAddress(identity.address);
    this.bornHost = encodeHost(identity.address);
    this.brokerAddress = formatAddress(identity.brokerAddress);
    this.storeHost = encodeHost(identity.brokerAddress);
    this.lastHeardMs = clock.steadyMs();
    this.#identity = identity;
    this.#node = node;
    this.#clock = clock;
  }

  /** If it returns a promise, the next call must wait for that. */
  start(call: Call): Promise<void> | undefined {
    const { definition } = call;
    const context = new RequestContext(this, this.#node);
    context.access = this.#identity.access;
    if (call.body) context.bytes = call.body;
    this.lastHeardMs = this.#clock.steadyMs();
    return run<RequestContext, unknown>(
      context,
      {
        rights: ({ access }) => definition.rights(access, call.request),
        run: () => definition.run(checked(definition.schema, call.request), context),
      },
      {
        label: { operation: call.name },
        during: (work) => (definition.isLongPoll ? this.#longPolls.during(work, call, context) : work),
        refusalOf: (error) => error,
        hold() {},
        send: (result) =>
          result instanceof OrderMqError ? call.reject(result) : call.resolve(toAnswer(result)),
        abandon() {
          const problem = 'The broker lost its log before the call was confirmed, so it may or may not count';
          call.reject(new OrderMqError('OUTCOME_UNKNOWN', problem));
        },
      },
    );
  }

  cancel(call: Call): void {
    this.#longPolls.cancel(call);
  }

  close(): void {
    this.isOpen = false;
    this.#longPolls.cancelAll();
    this.#node.shard?.signals.signal(this);
  }

  notify(notice: Notice, body: Buffer = EMPTY_BODY): boolean {
    return this.isOpen && this.#identity.onNotice(notice, body);
  }

  inTurn<T>(work: () => Promise<T>): Promise<T> {
    return (this.#searches ??= pLimit(PEER_LIMITS.runningRequests))(work);
  }

  /** What the client has yet to read is its front end's to bound. This bounds only what is being read for it. */
  whenRoomFor<T>(_sizeBytes: number, read: () => Promise<T>): Promise<T> {
    return (this.#reads ??= pLimit(PEER_LIMITS.runningRequests))(read);
  }

  // These two are for members that share out queues, which no caller does.
  promptRebalance(): void {}
  recall(): void {}
}

/** An operation that returns nothing answers `{}`, as it does over a tunnel. */
function toAnswer(result: unknown): Answer {
  return result instanceof WithBody ? result : { response: result ?? {} };
}
