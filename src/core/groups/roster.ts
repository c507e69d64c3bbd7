import type { Link } from '../context.ts';
import type { Lanes } from '../lanes/lanes.ts';
import type { LateCommits } from '../queues/late-commits.ts';
import type { QueueFailures } from '../queues/queue-failures.ts';
import type { QueueLocks } from '../queues/queue-locks.ts';
import type { GroupSettings, SubscriptionRecord } from '../records.ts';
import type { Idleness } from './idleness.ts';
import { Member } from './member.ts';
import type { Selection } from './selection.ts';
import type { SubscriptionContext } from './subscription-context.ts';

type RosterRecord = Extract<SubscriptionRecord, { type: 'member' | 'memberAway' | 'memberLeft' }>;

interface Parts {
  readonly settings: GroupSettings;
  readonly selection: Selection;
  readonly lanes: Lanes;
  readonly locks: QueueLocks;
  readonly queueFailures: QueueFailures;
  readonly lateCommits: LateCommits;
  readonly idleness: Idleness;
}

/** A subscription's members and their leases. It takes back what a member holds when that leaves or lapses. */
export class Roster {
  readonly #context: SubscriptionContext;
  readonly #members: Map<string, Member>;
  readonly #parts: Parts;

  /** The other parts read `members`, and only this changes it. */
  constructor(context: SubscriptionContext, members: Map<string, Member>, parts: Parts) {
    this.#context = context;
    this.#members = members;
    this.#parts = parts;
  }

  /** Finds a member that is making a request, and renews its lease. */
  hearFrom(memberId: string, link: Link): Member | undefined {
    const member = this.#members.get(memberId);
    if (!member) return undefined;
    if (member.awaySincePosition !== undefined)
      this.#context.log.commit({ type: 'memberAway', id: memberId });
    this.#parts.idleness.noteUse();
    member.link = link;
    member.renew(this.#context.clock.steadyMs());
    return member;
  }

  /** Its idle queues must not wait for its slowest handler. */
  noteClosing(member: Member): void {
    if (member.isClosing) return;
    member.isClosing = true;
    this.#context.rebalanceNeeded();
  }

  remove(member: Member): void {
    const { lanes, locks } = this.#parts;
    lanes.revokeAfter(member);
    this.#context.assert(member.lanes.size === 0, 'a member that leaves holds no lane');
    for (const { queueId } of locks) locks.release(member.id, queueId);
    this.#context.log.commit({ type: 'memberLeft', id: member.id });
    this.#context.rebalanceNeeded();
    this.#context.changed();
  }

  /** Ends the leases and the loans that have run out. */
  tick(nowMs: number): void {
    const { lanes, locks, queueFailures, lateCommits } = this.#parts;
    for (const member of this.#members.values()) {
      if (member.receiver) lanes.loans.tick(member, nowMs);
      if (member.expiresAtMs > nowMs || lanes.loans.outlastLease(member)) continue;
      const held = [...locks].filter(({ holder }) => holder === member.id);
      lanes.noteCrash(member);
      lanes.lateAcks.revokeLapsed(member);
      queueFailures.noteCrash(member, held);
      // One that this broker has never heard may be from a history that was rolled back.
      if (member.link) lateCommits.noteLapsed(held);
      this.remove(member);
    }
    for (const { holder, queueId, expiresAtMs } of locks) {
      // Its holder's last request may have renewed the membership alone, and the crash is still to be noted.
      const graceMs = this.#members.get(holder)?.leaseMs ?? 0;
      if (expiresAtMs + graceMs <= nowMs) locks.release(holder, queueId);
    }
  }

  /** Begins to lead, after a replay. */
  start(position: number): void {
    for (const member of this.#members.values()) {
      member.renew(this.#context.clock.steadyMs());
      if (member.awaySincePosition === undefined)
        this.#context.log.commit({ type: 'memberAway', id: member.id, position });
    }
  }

  apply(record: RosterRecord): void {
    switch (record.type) {
      case 'member':
        if (this.#members.has(record.id)) return this.#members.get(record.id)!.applyFilter(record);
        this.#members.set(
          record.id,
          new Member({ tags: this.#parts.selection.terms.tags, ...record }, this.#parts.settings),
        );
        return;
      case 'memberAway': {
        const member = this.#members.get(record.id);
        if (member) member.awaySincePosition = record.position;
        return;
      }
      case 'memberLeft':
        this.#members.delete(record.id);
        return;
    }
  }

  *snapshot(): Generator<RosterRecord> {
    for (const member of this.#members.values()) {
      const { id, awaySincePosition: position } = member;
      yield member.toRecord();
      if (position !== undefined) yield { type: 'memberAway', id, position };
    }
  }
}
