import type { LaneId } from '../../model/consuming.ts';
import type { Members } from '../groups/member.ts';
import type { SubscriptionLog } from '../groups/subscription-log.ts';
import type { FailureRow, LaneRow, LanesRecord, LoanRow } from '../records.ts';
import { failureOf, FailureRows } from './failure-rows.ts';
import { Lane, type Loan } from './lane.ts';

const LANES_PER_SNAPSHOT_RECORD = 10_000;

/**
 * The stored part of a subscription's lanes. A message before the cursor is finished unless its lane is
 * here. Changes are made in memory and marked, and each batch of the log gets one record of them.
 */
export class LaneTable {
  cursor = 0;
  /** Of the latest delivery. */
  epoch = 0;
  /** Grants with an epoch below this are from before a reset. */
  resetEpoch = 0;
  readonly #log: SubscriptionLog;
  readonly #members: Members;
  readonly #lanes = new Map<LaneId, Lane>();
  #changed: Set<LaneId> | undefined;
  /** The error of each lane's last row in the log, which its grants and retries need not repeat. */
  readonly #storedErrors = new WeakMap<Lane, string>();

  constructor(log: SubscriptionLog, members: Members) {
    this.#log = log;
    this.#members = members;
  }

  get size(): number {
    return this.#lanes.size;
  }

  [Symbol.iterator](): Iterator<Lane> {
    return this.#lanes.values();
  }

  get(id: LaneId): Lane | undefined {
    return this.#lanes.get(id);
  }

  add(id: LaneId, from: number): Lane {
    const lane = new Lane(id, from);
    this.#lanes.set(id, lane);
    return lane;
  }

  delete(lane: Lane): void {
    this.#lanes.delete(lane.id);
    this.markChanged(lane);
  }

  /** Without a lane: only the cursor or an epoch has changed. */
  markChanged(lane?: Lane): void {
    if (!this.#changed) {
      const changed = (this.#changed = new Set());
      this.#log.saveLater(() => {
        this.#changed = undefined;
        return this.#toRecord(changed, this.#storedErrors);
      });
    }
    if (lane) this.#changed.add(lane.id);
  }

  apply(record: LanesRecord): void {
    ({ cursor: this.cursor, epoch: this.epoch, resetEpoch: this.resetEpoch } = record);
    for (const id of record.finished) this.#forget(id);
    for (const [id, from, last, count, queueId, grant, trouble, failure] of record.lanes) {
      const storedError = this.#lanes.get(id)?.failure?.error;
      this.#forget(id);
      const lane = this.add(id, from);
      lane.last = last;
      lane.count = count;
      lane.queueId = queueId;
      lane.suspectThrough = trouble?.suspectThrough ?? -1;
      lane.failure = failure ? failureOf(failure, record.errors, storedError) : trouble?.failure;
      if (lane.failure) this.#storedErrors.set(lane, lane.failure.error);
      if (!grant) continue;
      const [holder, epoch, remaining, through, loan] = grant;
      const member = this.#members.get(record.holders[holder]!)!;
      lane.grant = { member, epoch, remaining, through };
      if (loan) lane.grant.loan = loanOf(loan);
      member.lanes.add(lane);
      member.lastEpoch = Math.max(member.lastEpoch, epoch);
    }
  }

  *snapshot(): Generator<LanesRecord> {
    const ids = [...this.#lanes.keys()];
    for (let first = 0; first === 0 || first < ids.length; first += LANES_PER_SNAPSHOT_RECORD) {
      yield this.#toRecord(ids.slice(first, first + LANES_PER_SNAPSHOT_RECORD));
    }
  }

  #forget(id: LaneId): void {
    const lane = this.#lanes.get(id);
    lane?.grant?.member.lanes.delete(lane);
    this.#lanes.delete(id);
  }

  /** Without `storedErrors` the record stands alone. */
  #toRecord(ids: Iterable<LaneId>, storedErrors?: WeakMap<Lane, string>): LanesRecord {
    const failures = new FailureRows();
    const holders = new Map<string, number>();
    const lanes: LaneRow[] = [];
    const finished: LaneId[] = [];
    for (const id of ids) {
      const lane = this.#lanes.get(id);
      if (!lane) {
        finished.push(id);
      } else if (lane.failure) {
        lanes.push(toRow(lane, holders, failures.of(lane.failure, storedErrors?.get(lane))));
        storedErrors?.set(lane, lane.failure.error);
      } else {
        lanes.push(toRow(lane, holders));
        storedErrors?.delete(lane);
      }
    }
    const { cursor, epoch, resetEpoch } = this;
    const { errors } = failures;
    return {
      type: 'lanes',
      cursor,
      epoch,
      resetEpoch,
      holders: [...holders.keys()],
      errors,
      lanes,
      finished,
    };
  }
}

function toRow(lane: Lane, holders: Map<string, number>, failure?: FailureRow): LaneRow {
  const { id, from, last, count, queueId, grant, suspectThrough } = lane;
  const row: LaneRow = [id, from, last, count, queueId];
  if (grant) {
    if (!holders.has(grant.member.id)) holders.set(grant.member.id, holders.size);
    row[5] = [holders.get(grant.member.id)!, grant.epoch, grant.remaining, grant.through];
    if (grant.loan) row[5][4] = toLoanRow(grant.loan);
  }
  if (failure || lane.isSuspect) {
    row[5] ??= null;
    row[6] = lane.isSuspect ? { suspectThrough } : null;
  }
  if (failure) row[7] = failure;
  return row;
}

function toLoanRow({ secret, sizeBytes, term, forMs, attemptId }: Loan): LoanRow {
  const row: LoanRow = [secret, sizeBytes, term, forMs];
  if (attemptId !== undefined) row[4] = attemptId;
  return row;
}

function loanOf([secret, sizeBytes, term, forMs, attemptId]: LoanRow): Loan {
  return { secret, sizeBytes, term, forMs, attemptId, dueAtMs: Infinity, isRepeated: true };
}
