import type { QueueGrant, Setback } from '../../model/consuming.ts';
import {
  awaitsRetry,
  crashed,
  dueAtMs,
  type Failure,
  parkedFor,
  retried,
  setBack,
} from '../groups/failure.ts';
import type { Member } from '../groups/member.ts';
import type { Selection } from '../groups/selection.ts';
import type { SubscriptionContext } from '../groups/subscription-context.ts';
import type { SubscriptionRecord } from '../records.ts';
import { markOf } from '../topics/gates.ts';
import type { Lock, QueueLocks } from './queue-locks.ts';
import type { QueueOffsets } from './queue-offsets.ts';

/** More than a vanished holder can have handled without committing it. */
const CAREFUL_MESSAGES = 4096;

/** Attempts and parking under `ordering: 'queue'`. A failure is that of the message at the committed offset. */
export class QueueFailures {
  readonly #context: SubscriptionContext;
  readonly #selection: Selection;
  readonly #offsets: QueueOffsets;
  readonly #locks: QueueLocks;
  readonly #failures = new Map<number, { failure: Failure; dueAtMs: number }>();
  readonly #carefulUntil = new Map<number, number>();

  constructor(context: SubscriptionContext, selection: Selection, offsets: QueueOffsets, locks: QueueLocks) {
    this.#context = context;
    this.#selection = selection;
    this.#offsets = offsets;
    this.#locks = locks;
  }

  on(queueId: number): Failure | undefined {
    return this.#failures.get(queueId)?.failure;
  }

  queueIds(state?: Failure['state']): number[] {
    return [...this.#failures.keys()].filter((queueId) => !state || this.on(queueId)!.state === state);
  }

  grantOf({ queueId, epoch, holder, isRecalled }: Lock): QueueGrant {
    const { failure, dueAtMs = 0 } = this.#failures.get(queueId) ?? {};
    return {
      queueId,
      epoch,
      generation: this.#offsets.generation,
      offset: this.#offsets.floorOf(queueId),
      failures: failure?.attempts ?? 0,
      retryInMs: failure ? Math.max(0, Math.ceil(dueAtMs - this.#context.clock.steadyMs())) : 0,
      parked:
        !!failure &&
        (!awaitsRetry(failure) || (!!failure.crashed && this.#isolatedQueueOf(holder) !== queueId)),
      carefulUntil: this.#carefulUntil.get(queueId) ?? 0,
      isRecalled,
    };
  }

  /** Counts each attempt once, however often it is reported. A postponement that comes late shortens no wait. */
  fail(member: Member, queueId: number, attempt: number, setback: Setback): void {
    const previous = this.on(queueId);
    if (previous && (!awaitsRetry(previous) || attempt <= previous.attempts)) return;
    const { clock } = this.#context;
    const failure = setBack(previous, setback, member.retry, clock);
    const waitsUntilMs = this.#failures.get(queueId)?.dueAtMs ?? -Infinity;
    if (failure.state !== 'postponed' || dueAtMs(failure, clock) >= waitsUntilMs) this.set(queueId, failure);
  }

  /** For a message that no attempt can help. */
  park(queueId: number, error: string): void {
    const previous = this.on(queueId);
    if (previous?.state !== 'parked') this.set(queueId, parkedFor(previous, error));
  }

  /** The first time a holder vanishes nobody knows which message it was at. After that, its commits say. */
  noteCrash(member: Member, locks: readonly Lock[]): void {
    const { topic } = this.#selection;
    const running = locks
      .map((lock) => this.grantOf(lock))
      .filter(({ parked, retryInMs }) => !parked && !retryInMs);
    const suspects = running.filter(
      ({ queueId, offset, carefulUntil }) => offset < carefulUntil && !this.#waitsAtGate(queueId),
    );
    for (const grant of running) {
      const { queueId, offset } = grant;
      const previous = this.on(queueId);
      const until = Math.min(offset + CAREFUL_MESSAGES, topic?.nextOffset(queueId) ?? 0);
      if (suspects.includes(grant)) {
        this.set(
          queueId,
          crashed(previous, suspects.length === 1 || !!previous?.crashed, member.retry, this.#context.clock),
        );
      } else if (until > offset) {
        this.#context.log.commit({ type: 'queueCareful', queueId, until });
      }
    }
  }

  retry(queueId: number): boolean {
    const failure = this.on(queueId);
    if (!failure || failure.state === 'condemned') return false;
    this.set(queueId, retried(failure));
    this.#context.rebalanceNeeded();
    return true;
  }

  set(queueId: number, failure: Failure | undefined): void {
    // Another queue may have been waiting for its turn to be tried in isolation.
    if (this.on(queueId)?.crashed) this.#context.rebalanceNeeded();
    this.#context.log.commit({ type: 'queueFailure', queueId, failure });
    this.#context.changed();
  }

  /** A queue that waited at a gate may have its turn now. */
  noteGatesMoved(): void {
    if (this.queueIds().some((queueId) => this.on(queueId)!.crashed)) this.#context.rebalanceNeeded();
  }

  applyFailure(queueId: number, failure: Failure | undefined): void {
    if (failure) this.#failures.set(queueId, { failure, dueAtMs: dueAtMs(failure, this.#context.clock) });
    else this.#failures.delete(queueId);
  }

  applyCareful(queueId: number, until: number): void {
    this.#carefulUntil.set(queueId, until);
  }

  applyReset(): void {
    this.#failures.clear();
    this.#carefulUntil.clear();
  }

  *snapshot(): Generator<SubscriptionRecord> {
    for (const [queueId, { failure }] of this.#failures) yield { type: 'queueFailure', queueId, failure };
    for (const [queueId, until] of this.#carefulUntil) yield { type: 'queueCareful', queueId, until };
  }

  /** Of a holder's queues that were in a crash, the one whose turn it is: the least tried. */
  #isolatedQueueOf(holder: string): number | undefined {
    return this.queueIds('failing')
      .filter((queueId) => this.on(queueId)!.crashed && this.#locks.heldBy(holder, queueId))
      .filter((queueId) => !this.#waitsAtGate(queueId))
      .sort((a, b) => this.on(a)!.attempts - this.on(b)!.attempts || a - b)[0];
  }

  /** Such a queue runs nothing, so it causes no crash. Given the turn, it would keep it from those it waits for. */
  #waitsAtGate(queueId: number): boolean {
    const gate = this.#offsets.closedGates()[queueId];
    return !!gate && this.#offsets.floorOf(queueId) >= markOf(gate, queueId);
  }
}
