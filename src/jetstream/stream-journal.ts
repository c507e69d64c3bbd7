import { OrderMqError } from '../model/errors.ts';
import { readBatchHeader } from '../store/batch.ts';
import type { Journal } from '../store/log-writer.ts';
import { chunkAfter, type ChainHeader } from './chain.ts';
import type { LogStream } from './log-stream.ts';

/** One leader's way to its log: a batch goes to a quorum, and then into the local store. */
export class StreamJournal implements Journal {
  /** The writer's last confirmed record. The next one's expectation comes from here and nowhere else. */
  lastHeader: ChainHeader;
  /** When the last confirmed record was first sent: until then at least, nobody else led. */
  confirmedAtMs = -Infinity;
  /** Why the present append is taking long, if NATS has said. */
  trouble: OrderMqError | undefined;
  readonly #stream: LogStream;
  readonly #local: Journal;
  readonly #signal: AbortSignal;
  #waitingSinceMs: number | undefined;

  /** `epochRecord` is the writer's own, and confirmed. Once `signal` aborts, nothing more is sent. */
  constructor(stream: LogStream, epochRecord: ChainHeader, local: Journal, signal: AbortSignal) {
    this.lastHeader = epochRecord;
    this.#stream = stream;
    this.#local = local;
    this.#signal = signal;
  }

  get synced(): number {
    return this.#local.synced;
  }

  /** How long an append has been waiting without progress. */
  get stalledMs(): number {
    return this.#waitingSinceMs === undefined ? 0 : performance.now() - this.#waitingSinceMs;
  }

  async append(batch: Buffer): Promise<void> {
    const { position } = readBatchHeader(batch);
    const { chunkBytes } = this.#stream;
    const options = { signal: this.#signal, onTrouble: (error: OrderMqError) => (this.trouble = error) };
    for (let start = 0; start < batch.length; start += chunkBytes) {
      const chunk = batch.subarray(start, start + chunkBytes);
      const header = chunkAfter(this.lastHeader, position, batch.length, chunk);
      const sentAtMs = (this.#waitingSinceMs = performance.now());
      if (!(await this.#stream.append(header, chunk, options))) throw deposed();
      this.lastHeader = header;
      this.confirmedAtMs = sentAtMs;
      this.trouble = undefined;
    }
    await this.#local.append(batch);
    this.#waitingSinceMs = undefined;
  }
}

export function deposed(): OrderMqError {
  return new OrderMqError('UNAVAILABLE', 'Another broker has taken the shard over');
}
