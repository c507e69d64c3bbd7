import type { Claim } from '../forwarding/proof.ts';
import { type BrokerNode, shardIfServing } from '../node/node.ts';
import type { Shard } from '../shard/shard.ts';

/** For each term as leader, the newest tunnel of each line. */
const newestOf = new WeakMap<Shard, Map<string, TunnelEnd>>();

/**
 * A tunnel, at the leader. What it has started is always a prefix of what was written into it: once it is spent,
 * it starts nothing more. So the other node may send the rest elsewhere, in the same order.
 */
export class TunnelEnd {
  readonly claim: Claim;
  readonly #newest: Map<string, TunnelEnd>;
  #shard: Shard | undefined;

  constructor(claim: Claim, shard: Shard) {
    this.claim = claim;
    this.#shard = shard;
    this.#newest = newestOf.get(shard) ?? new Map();
    newestOf.set(shard, this.#newest);
    // What is still on its way in a tunnel that was given up must not land after what this one carries.
    this.#newest.get(claim.lineId)?.close();
    this.#newest.set(claim.lineId, this);
  }

  isSpent(node: BrokerNode): boolean {
    if (shardIfServing(node) !== this.#shard) this.close();
    return !this.#shard;
  }

  close(): void {
    if (this.#shard) this.#newest.delete(this.claim.lineId);
    this.#shard = undefined;
  }
}
