import type { Clock } from '../../core/context.ts';
import type { TransactionRecord } from '../../core/records.ts';
import { messageOf } from '../../model/errors.ts';
import { MIB } from '../../model/limits.ts';
import { transactionId } from '../../model/transactions.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import type { Settings } from '../settings.ts';
import type { ConnectedProducer, ConnectedProducers } from './connected-producers.ts';
import { Job } from './job.ts';
import type { ReleaseParts } from './release-job.ts';

export interface CheckParts extends ReleaseParts {
  readonly name: string;
  readonly producers: ConnectedProducers;
  readonly clock: Clock;
  readonly settings: Settings;
}

interface Progress {
  checks: number;
  /** Steady time. */
  dueAtMs: number;
}

/** A Java producer queues 2,000 checks, and drops the rest. */
const RUN_CHECKS_MAX = 100;
const RUN_BYTES_MAX = 4 * MIB;
/** Each run looks at every transaction, so with many the runs are further apart. */
const SCANNED_PER_MS = 200;

/** Asks producers about the transactions that they have left open, and sets aside those that none will decide. */
export class TransactionChecks {
  readonly job: Job;
  readonly #parts: CheckParts;
  /** Not stored, so that asking writes nothing. A new leader counts from the start. */
  readonly #progress = new WeakMap<TransactionRecord, Progress>();
  #nextRunAtMs = -Infinity;

  constructor(parts: CheckParts) {
    this.#parts = parts;
    this.job = new Job(() => this.#run(), parts.reportFailureOf('Checking transactions'));
  }

  countOf(transaction: TransactionRecord): number {
    return this.#progress.get(transaction)?.checks ?? 0;
  }

  /** Has one that was set aside asked about again, from now on and as often as a new one. */
  reopen(transaction: TransactionRecord): void {
    this.#parts.state.transactions.change(transaction, 'open');
    this.#progress.set(transaction, { checks: 0, dueAtMs: this.#parts.clock.steadyMs() });
  }

  /** The live producers that may be asked about it. */
  producersFor({ topicId, producerGroup }: TransactionRecord): ConnectedProducer[] {
    const { state, producers } = this.#parts;
    const topic = state.topics.withId(topicId)?.name;
    if (topic === undefined) return [];
    const named = producerGroup === undefined ? producers.ofTopic(topic) : producers.ofGroup(producerGroup);
    return named.filter(({ access }) => access.isAllowed('write', 'topic', topic));
  }

  async #run(): Promise<void> {
    const { state, store, log, clock } = this.#parts;
    if (state.transactions.size === 0 || clock.steadyMs() < this.#nextRunAtMs) return;
    this.#nextRunAtMs = clock.steadyMs() + state.transactions.size / SCANNED_PER_MS;
    const due = this.#due();
    if (due.length === 0) return;

    await log.durable();
    const { bytes, unreadable } = await store.reader.read(due);
    let start = 0;
    for (const transaction of due) {
      const record = bytes.subarray(start, (start += transaction.sizeBytes));
      if (this.job.isStopped || !state.held.has(transaction.position) || transaction.state !== 'open')
        continue;
      const damage = unreadable.get(transaction.position);
      if (damage) this.#setAside(transaction, messageOf(damage));
      else this.#ask(transaction, record);
    }
  }

  /** Those to ask about now, the longest due first. It sets aside those whose last check has had its time. */
  #due(): TransactionRecord[] {
    const { state, clock, settings } = this.#parts;
    const nowMs = clock.steadyMs();
    const hasProducer = new Map<string, boolean>();
    const due: TransactionRecord[] = [];
    for (const transaction of state.transactions) {
      if (transaction.state !== 'open') continue;
      const { checks, dueAtMs } = this.#progressOf(transaction);
      if (dueAtMs > nowMs) continue;
      const source = `${transaction.topicId} ${transaction.producerGroup ?? ''}`;
      if (!hasProducer.has(source)) hasProducer.set(source, this.producersFor(transaction).length > 0);
      if (checks >= settings.transactionChecksMax) this.#setAside(transaction, 'its checks decided nothing');
      else if (hasProducer.get(source)) due.push(transaction);
    }
    let bytes = 0;
    return due
      .sort((a, b) => this.#progressOf(a).dueAtMs - this.#progressOf(b).dueAtMs)
      .slice(0, RUN_CHECKS_MAX)
      .filter(({ sizeBytes }) => (bytes += sizeBytes) - sizeBytes < RUN_BYTES_MAX);
  }

  #progressOf(transaction: TransactionRecord): Progress {
    let progress = this.#progress.get(transaction);
    if (!progress) {
      const { clock, settings } = this.#parts;
      const waitMs = Math.max(settings.transactionFirstCheckMs, transaction.immunityMs ?? 0);
      const ageMs = Math.max(0, clock.wallMs() - transaction.storedAtMs);
      progress = { checks: 0, dueAtMs: clock.steadyMs() + waitMs - ageMs };
      this.#progress.set(transaction, progress);
    }
    return progress;
  }

  /** The producers take turns, so that one that never answers cannot use up all the checks. */
  #ask(transaction: TransactionRecord, record: Buffer): void {
    const { state, clock, settings, name: shard } = this.#parts;
    const { topicId, queueId, secret } = transaction;
    const progress = this.#progressOf(transaction);
    const producers = this.producersFor(transaction).sort((a, b) => a.client.id - b.client.id);
    const message = { ...decodeRecords(record)[0]!, topic: state.topics.withId(topicId)!.name, queueId };
    const wasSent = producers.some((_, turn) =>
      producers[(secret + progress.checks + turn) % producers.length]!.check({ message, secret, shard }),
    );
    if (wasSent) progress.checks++;
    progress.dueAtMs = clock.steadyMs() + settings.transactionCheckIntervalMs;
  }

  #setAside(transaction: TransactionRecord, reason: string): void {
    const { name, state, logger } = this.#parts;
    const { topicId, position, producerGroup } = transaction;
    state.transactions.change(transaction, 'setAside');
    logger.warn(
      { topic: state.topics.withId(topicId)?.name, producerGroup, id: transactionId(name, position) },
      `A transaction is set aside, until an operator decides it: ${reason}`,
    );
  }
}
