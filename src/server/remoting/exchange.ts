import { OrderMqError, quote } from '../../model/errors.ts';
import type { Frame, OutgoingBody } from '../../protocol/remoting/frame.ts';
import type { BrokerNode } from '../node/node.ts';
import { type Access, FULL_ACCESS } from '../security/access.ts';
import type { Shard } from '../shard/shard.ts';
import type { Peer } from './peer.ts';

/** One request, and all that a handler needs to answer it. */
export class Exchange {
  readonly request: Frame;
  readonly peer: Peer;
  /** What the asker may do. Where there are accounts, the guard sets it before the handler runs. */
  access: Access = FULL_ACCESS;
  readonly node: BrokerNode;
  /** The shard, if the handler has asked for it. The reply then depends on its log. */
  usedShard: Shard | undefined;

  constructor(request: Frame, peer: Peer, node: BrokerNode) {
    this.request = request;
    this.peer = peer;
    this.node = node;
  }

  /** Throws `UNAVAILABLE` unless this node leads its shard. */
  get shard(): Shard {
    return (this.usedShard ??= this.node.servingShard());
  }

  has(field: string): boolean {
    return !!this.request.fields[field];
  }

  text(field: string): string {
    const value = this.request.fields[field];
    if (!value) throw new OrderMqError('INVALID_ARGUMENT', `The request lacks the field ${field}`);
    return value;
  }

  /** Java's largest long, which it sends for "no limit", comes back as the largest safe integer. */
  integer(field: string, fallback?: number): number {
    if (fallback !== undefined && !this.has(field)) return fallback;
    const text = this.text(field);
    if (/^-?\d{1,19}$/.test(text)) return Math.min(Number(text), Number.MAX_SAFE_INTEGER);
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      `The field ${field} must be a whole number, not ${quote(text)}`,
    );
  }

  natural(field: string, fallback?: number): number {
    const value = this.integer(field, fallback);
    if (value < 0) throw new OrderMqError('INVALID_ARGUMENT', `The field ${field} must not be negative`);
    return value;
  }
}

export interface Reply {
  /** Default: success. */
  readonly code?: number;
  readonly remark?: string;
  readonly fields?: Readonly<Record<string, string | number | boolean | undefined>>;
  readonly body?: OutgoingBody;
  /** It shows only what is durable already. Any other reply waits for the log, since the state runs ahead. */
  readonly isDurable?: boolean;
}

/** Handlers start in the order that a connection's requests came, so those that never await keep it. */
export type Handler = (exchange: Exchange) => Reply | Promise<Reply>;
export type Handlers = Readonly<Record<number, Handler>>;
