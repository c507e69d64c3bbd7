import type { Link } from '../../core/context.ts';
import type { BrokerNode } from '../node/node.ts';
import { type Access, FULL_ACCESS } from '../security/access.ts';
import type { Shard } from '../shard/shard.ts';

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

  constructor(client: Client, node: BrokerNode) {
    this.client = client;
    this.node = node;
  }

  /** Throws `UNAVAILABLE` unless this node leads its shard. */
  get shard(): Shard {
    return (this.usedShard ??= this.node.servingShard());
  }
}
