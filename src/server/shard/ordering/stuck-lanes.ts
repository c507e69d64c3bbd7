// What `StuckQueues` is to locks, this is to grants: a handler that hangs, be it ours or a gRPC consumer's, leaves
// its lane held and its run no shorter. That too is seen by looking twice a second, so deliveries pay nothing.
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { LaneGrant } from '../../../core/lanes/lane.ts';
import type { LaneId } from '../../../model/consuming.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { readIdOf, type Stuck, type StuckParts, type StuckTime } from './stuck-queues.ts';

interface Standstill {
  readonly remaining: number;
  /** Steady time. */
  readonly sinceMs: number;
  readonly isInherited: boolean;
}

/** Nothing here is stored. */
export class StuckLanes {
  readonly #parts: StuckParts;
  readonly #standstills = new WeakMap<LaneGrant, Standstill>();
  #hasLooked = false;

  constructor(parts: StuckParts) {
    this.#parts = parts;
  }

  /** Visits only lanes that are held. The first call must come before any request is served. */
  look(): void {
    const sinceMs = this.#parts.clock.steadyMs();
    for (const subscription of this.#parts.groups.subscriptions) {
      for (const member of subscription.members.values()) {
        for (const { grant } of member.lanes) {
          if (!grant || this.#standstills.get(grant)?.remaining === grant.remaining) continue;
          this.#standstills.set(grant, {
            remaining: grant.remaining,
            sinceMs,
            isInherited: !this.#hasLooked,
          });
        }
      }
    }
    this.#hasLooked = true;
  }

  of({ members }: Subscription): Map<LaneId, StuckTime> {
    const nowMs = this.#parts.clock.steadyMs();
    const stuck = new Map<LaneId, StuckTime>();
    for (const member of members.values()) {
      for (const { id, grant, head } of member.lanes) {
        const time = grant && head !== Infinity && this.#timeOf(grant, nowMs);
        if (time) stuck.set(id, time);
      }
    }
    return stuck;
  }

  /** `head` is the lane's. */
  at({ lanes }: Subscription, id: LaneId, head: IndexEntry): Stuck | undefined {
    const { clock, store } = this.#parts;
    const grant = lanes.table.get(id)?.grant;
    const time = grant && this.#timeOf(grant, clock.steadyMs());
    return time && { ...time, head, holder: grant.member.id, readId: () => readIdOf(store, head) };
  }

  /** A consumer that has gone is not stuck: its lease will run out. */
  #timeOf(grant: LaneGrant, nowMs: number): StuckTime | undefined {
    const standstill = this.#standstills.get(grant);
    if (standstill?.remaining !== grant.remaining || !(grant.loan || grant.member.link?.isOpen))
      return undefined;
    const forMs = Math.round(nowMs - standstill.sinceMs);
    return forMs < this.#parts.stuckAfterMs ? undefined : { forMs, mayBeLonger: standstill.isInherited };
  }
}
