import type { Members } from '../groups/member.ts';
import type { ChangeTerms } from '../groups/selection.ts';
import type { SubscriptionContext } from '../groups/subscription-context.ts';
import type { LockRecord } from '../records.ts';

export interface Lock extends LockRecord {
  expiresAtMs: number;
}

/**
 * Who may consume each queue of one subscription. A lock changes hands only when it is released or its lease
 * has run out. Grants are logged and renewals are not, so a restart gives every lease anew.
 */
export class QueueLocks {
  readonly #context: SubscriptionContext;
  readonly #members: Members;
  readonly #changeTerms: ChangeTerms;
  readonly #locks = new Map<number, Lock>();
  readonly #recalled = new Set<number>();

  constructor(context: SubscriptionContext, members: Members, changeTerms: ChangeTerms) {
    this.#context = context;
    this.#members = members;
    this.#changeTerms = changeTerms;
  }

  get size(): number {
    return this.#locks.size;
  }

  /** A handler from before a reset may still be running. */
  get hasRecalled(): boolean {
    return this.#recalled.size > 0;
  }

  [Symbol.iterator](): Iterator<Lock> {
    return this.#locks.values();
  }

  on(queueId: number): Lock | undefined {
    return this.#locks.get(queueId);
  }

  heldBy(holder: string, queueId: number): Lock | undefined {
    const lock = this.#locks.get(queueId);
    return lock?.holder === holder ? lock : undefined;
  }

  /** Takes or renews. Nothing if another has it. */
  acquire(holder: string, queueId: number, leaseMs: number): Lock | undefined {
    if (!this.#locks.has(queueId)) {
      this.#changeTerms({ usesLocks: true, holdsLog: true, ordering: 'queue' });
      this.#grant(holder, queueId, leaseMs);
    }
    const lock = this.heldBy(holder, queueId);
    if (lock) lock.expiresAtMs = this.#context.clock.steadyMs() + lock.leaseMs;
    return lock;
  }

  release(holder: string, queueId: number, promptDelayMs = 0): void {
    const lock = this.heldBy(holder, queueId);
    if (!lock) return;
    if (lock.isRecalled) this.#context.changed();
    this.#context.log.commit({ type: 'unlock', queueId });
    this.#context.rebalanceNeeded(promptDelayMs);
  }

  /** Makes the holder start again from the committed offset, and voids what it has yet to report. */
  renewEpoch(queueId: number, { isReset = false } = {}): void {
    const lock = this.#locks.get(queueId);
    if (!lock) return;
    // A stock client cannot be asked to give a lock back.
    const isRecalled = lock.isRecalled ?? ((isReset && this.#members.has(lock.holder)) || undefined);
    this.#grant(lock.holder, queueId, lock.leaseMs, isRecalled);
    this.#locks.get(queueId)!.expiresAtMs = lock.expiresAtMs;
    this.#context.rebalanceNeeded();
  }

  restartLeases(): void {
    for (const lock of this) lock.expiresAtMs = this.#context.clock.steadyMs() + lock.leaseMs;
  }

  applyLock({ type, queueId, holder, leaseMs, epoch, isRecalled }: LockRecord): void {
    this.#locks.set(queueId, { type, queueId, holder, leaseMs, epoch, isRecalled, expiresAtMs: Infinity });
    if (isRecalled) this.#recalled.add(queueId);
  }

  applyUnlock(queueId: number): void {
    this.#locks.delete(queueId);
    this.#recalled.delete(queueId);
  }

  *snapshot(): Generator<LockRecord> {
    for (const { type, queueId, holder, leaseMs, epoch, isRecalled } of this)
      yield { type, queueId, holder, leaseMs, epoch, isRecalled };
  }

  #grant(holder: string, queueId: number, leaseMs: number, isRecalled?: true): void {
    this.#context.assert((this.on(queueId)?.holder ?? holder) === holder, 'a queue has one holder');
    // The record's own position is a number that no other grant has.
    this.#context.log.commit({
      type: 'lock',
      queueId,
      holder,
      leaseMs,
      epoch: this.#context.log.nextPosition,
      isRecalled,
    });
  }
}
