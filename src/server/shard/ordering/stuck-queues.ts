// A stock orderly consumer that cannot get past a message reports nothing, and nor does a handler of ours that
// hangs: the lock is kept, and the commit stands still. That is seen by looking at the locks twice a second, so
// pulls and commits pay nothing for it.
import type { Clock } from '../../../core/context.ts';
import type { Failure } from '../../../core/groups/failure.ts';
import type { Groups } from '../../../core/groups/groups.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Lock } from '../../../core/queues/queue-locks.ts';
import { markOf } from '../../../core/topics/gates.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { Property } from '../../../model/message.ts';
import type { Store } from '../../../store/store.ts';
import { readRecordIfIntact } from '../read-records.ts';
import { firstOf, waitingInQueue } from '../unfinished.ts';

export interface StuckTime {
  readonly forMs: number;
  /** It stood already when this broker began to lead, which is as far back as `forMs` goes. */
  readonly mayBeLonger: boolean;
}

/** The head of a queue or a lane, which its holder does not get past. */
export interface Stuck extends StuckTime {
  readonly head: IndexEntry;
  readonly holder: string;
  /** The id that the head's producer gave it. Nothing if it has none, or is damaged. */
  readonly readId: () => Promise<string | undefined>;
}

export interface StuckParts {
  readonly groups: Groups;
  readonly store: Store;
  readonly clock: Clock;
  readonly stuckAfterMs: number;
}

/** While these stay the same, so does the queue's first unfinished message. */
interface Standstill {
  readonly floor: number;
  readonly filterId: string;
  /** Another attempt starts the time again. */
  readonly failure: Failure | undefined;
  /** Steady time. */
  readonly sinceMs: number;
  readonly isInherited: boolean;
  /** Looked up when first asked for. */
  head?: IndexEntry | undefined;
  id?: string | undefined;
}

/** Nothing here is stored. */
export class StuckQueues {
  readonly #parts: StuckParts;
  /** A new holder, a skip and a reset each make a new lock, and so start the time again. */
  readonly #standstills = new WeakMap<Lock, Standstill>();
  #hasLooked = false;

  constructor(parts: StuckParts) {
    this.#parts = parts;
  }

  /** Reads no index. The first call must come before any request is served. */
  look(): void {
    const sinceMs = this.#parts.clock.steadyMs();
    for (const subscription of this.#parts.groups.subscriptions) {
      for (const lock of subscription.locks) {
        if (!owesCommit(subscription, lock)) this.#standstills.delete(lock);
        else if (!this.#standstillOf(subscription, lock)) {
          const [floor, filterId] = [subscription.floorOf(lock.queueId), subscription.filter.id];
          const failure = subscription.queueFailures.on(lock.queueId);
          this.#standstills.set(lock, { floor, filterId, failure, sinceMs, isInherited: !this.#hasLooked });
        }
      }
    }
    this.#hasLooked = true;
  }

  /** The longest stuck first. */
  async of(subscription: Subscription): Promise<Stuck[]> {
    const present = this.#presentHolders(subscription);
    const { clock } = this.#parts;
    const now = { steadyMs: clock.steadyMs(), wallMs: clock.wallMs() };
    const stuck: Stuck[] = [];
    for (const lock of [...subscription.locks].filter(({ holder }) => present.has(holder))) {
      const queue = await this.#examine(subscription, lock, now);
      if (queue) stuck.push(queue);
    }
    return stuck.sort((a, b) => b.forMs - a.forMs || a.head.position - b.head.position);
  }

  async #examine(
    subscription: Subscription,
    lock: Lock,
    now: { steadyMs: number; wallMs: number },
  ): Promise<Stuck | undefined> {
    const { store, stuckAfterMs } = this.#parts;
    const standstill = this.#standstillOf(subscription, lock);
    if (!standstill || now.steadyMs - standstill.sinceMs < stuckAfterMs) return undefined;
    const head = standstill.head ?? (await firstOf(waitingInQueue(store, subscription, lock.queueId)));
    if (!head || this.#standstillOf(subscription, lock) !== standstill) return undefined;
    standstill.head = head;
    if (!subscription.members.has(lock.holder) && !wasHanded(subscription, head)) return undefined;

    // Until the head came, the commit may have stood before messages that the filter leaves out.
    const [stoodMs, ageMs] = [now.steadyMs - standstill.sinceMs, now.wallMs - head.storedAtMs];
    const forMs = Math.round(Math.min(stoodMs, ageMs));
    if (forMs < stuckAfterMs) return undefined;
    return {
      head,
      holder: lock.holder,
      forMs,
      mayBeLonger: standstill.isInherited && stoodMs < ageMs,
      readId: async () => (standstill.id ??= await readIdOf(store, head)),
    };
  }

  #standstillOf({ locks, floorOf, filter, queueFailures }: Subscription, lock: Lock): Standstill | undefined {
    const standstill = this.#standstills.get(lock);
    const isCurrent =
      locks.on(lock.queueId) === lock &&
      standstill?.floor === floorOf(lock.queueId) &&
      standstill.filterId === filter.id &&
      standstill.failure === queueFailures.on(lock.queueId);
    return isCurrent ? standstill : undefined;
  }

  /** A lock outlasts its holder's connection, and a consumer that has gone is not stuck. */
  #presentHolders(subscription: Subscription): Set<string> {
    const group = this.#parts.groups.find(subscription.group);
    const stock = [...(group?.stockMembers.values() ?? [])].map(({ id, link }) =>
      group!.holderName(id, link),
    );
    const ours = [...subscription.members.values()].filter(({ link }) => link?.isOpen).map(({ id }) => id);
    return new Set([...stock, ...ours]);
  }
}

export async function readIdOf(store: Store, entry: IndexEntry): Promise<string | undefined> {
  return (await readRecordIfIntact(store, entry))?.properties[Property.id];
}

/**
 * Our own members say where a handler runs. A stock client that was sent to another offset has yet to go there,
 * and a write-only topic withholds its messages.
 */
function owesCommit(subscription: Subscription, { holder, queueId }: Lock): boolean {
  const { members, queueFailures, moves, floorOf, topic } = subscription;
  const member = members.get(holder);
  if (member) return member.handling.has(queueId);
  if (!topic?.isReadable) return false;
  if (queueFailures.on(queueId) || moves.stageOf(queueId) === 'pending') return false;
  return wasHanded(subscription, { queueId, offset: floorOf(queueId) });
}

/** A new leader cannot know what the last one handed out, and takes it to be all that no gate held back. */
function wasHanded(
  subscription: Subscription,
  { queueId, offset }: Pick<IndexEntry, 'queueId' | 'offset'>,
): boolean {
  if (offset >= subscription.moves.reachOf(queueId)) return false;
  if (subscription.locks.hasRecalled && subscription.topic!.record.gates.length > 0) return false;
  const gate = subscription.closedGates()[queueId];
  return !gate || offset < markOf(gate, queueId);
}
