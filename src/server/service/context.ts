import type { Link } from '../../core/context.ts';
import type { BrokerNode } from '../node/node.ts';
import { type Access, FULL_ACCESS } from '../security/access.ts';
import type { Shard } from '../shard/shard.ts';

/** What a shard tells a client unasked, in JSON. The client's front end puts it into its own protocol. */
export interface Notice {
  readonly type: string;
  readonly [field: string]: unknown;
}

const NO_BYTES = Buffer.alloc(0);
let lastClientId = 0;

export const nextClientId = (): number => ++lastClientId;

/** A client's connection, whatever protocol it speaks. */
export interface Client extends Link {
  /** The client's host and the broker's, as a message's record has them. */
  readonly bornHost: Buffer;
  readonly storeHost: Buffer;
  /** The broker's address as this client should use it. */
  readonly brokerAddress: string;
  /** Takes turns with this client's other searches of the index. */
  inTurn<T>(work: () => Promise<T>): Promise<T>;
  /** Reads messages for this client once it has room for them. */
  whenRoomFor<T>(sizeBytes: number, read: () => Promise<T>): Promise<T>;
  /** It has no answer, and may be lost. False if it was not sent: the client is gone, or behind with its reading. */
  notify(notice: Notice, body?: Buffer): boolean;
}

/** Who is asking, and of which broker. There is one for each request. */
export class RequestContext {
  /** A front end may put the same client's first connection here. See `side-channel.ts`. */
  client: Client;
  readonly node: BrokerNode;
  /** What the asker may do. Where there are accounts, the front end sets it. */
  access: Access = FULL_ACCESS;
  /** The shard, if the operation has asked for it. The answer then depends on its log. */
  usedShard: Shard | undefined;
  /** The answer shows only what is durable already. Any other waits for the log, since the state runs ahead. */
  isAnswerDurable = false;
  /** The bytes that came beside the request's JSON. */
  bytes: Buffer = NO_BYTES;
  #cancellation: AbortController | undefined;

  constructor(client: Client, node: BrokerNode) {
    this.client = client;
    this.node = node;
  }

  /** Throws `UNAVAILABLE` unless this node leads its shard. */
  get shard(): Shard {
    return (this.usedShard ??= this.node.servingShard());
  }

  /** For a long poll: aborts when the client cancels the request, or leaves. The request is still answered. */
  get signal(): AbortSignal {
    return (this.#cancellation ??= new AbortController()).signal;
  }

  cancel(): void {
    (this.#cancellation ??= new AbortController()).abort();
  }
}
