import type { Clock } from '../../core/context.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import type { BrokerNode } from '../node/node.ts';
import type { Tls } from '../security/tls.ts';
import type { OperationName, RequestOf } from '../service/operations.ts';
import type { AnswerOf, Call, CallerIdentity, CallOptions } from './call.ts';
import { LocalClient } from './local-client.ts';

export interface ForwarderParts {
  readonly node: BrokerNode;
  readonly clock: Clock;
  /** The operator's certificate, if there is one. */
  readonly tls: Tls | undefined;
}

/** One client with one account. A front end keeps it for as long as the client is connected. */
export interface Caller {
  /**
   * Runs an operation at the shard's leader, with this caller's rights, and resolves once the answer is durable.
   * Calls to one shard start in the order in which they are made. `OUTCOME_UNKNOWN` means that the call may or may
   * not have taken effect; any other error is the operation's refusal, or says that the call never left.
   */
  atShard<Name extends OperationName>(
    shard: string,
    name: Name,
    request: RequestOf<Name>,
    body?: Buffer,
    options?: CallOptions,
  ): Promise<AnswerOf<Name>>;
  /** The client has left. Each shard sees its connection close. */
  close(): void;
}

/** Takes a front end's calls to the leader of any shard, on this node or another. */
export class Forwarder {
  readonly #parts: ForwarderParts;
  readonly #callers = new Set<Caller>();

  constructor(parts: ForwarderParts) {
    this.#parts = parts;
  }

  open(identity: CallerIdentity): Caller {
    const { node, clock } = this.#parts;
    const client = new LocalClient(identity, node, clock);
    const caller: Caller = {
      atShard: (shard, name, request, body, options) =>
        new Promise((resolve, reject) => {
          if (shard !== node.settings.shard)
            throw new OrderMqError('UNAVAILABLE', `This broker does not lead the shard ${quote(shard)}`);
          void client.start({ name, request, body, ...options, resolve, reject } as Call);
        }),
      close: () => {
        this.#callers.delete(caller);
        client.close();
      },
    };
    this.#callers.add(caller);
    return caller;
  }

  /** At shutdown, once the front ends have their last answers. */
  close(): void {
    for (const caller of this.#callers) caller.close();
  }
}
