import { BrokenStream, follows, type ChainHeader } from './chain.ts';
import type { LogStream } from './log-stream.ts';

/** Turns a stream's records back into batches. It checks the chain, and never goes past a break. */
export class StreamReader {
  /** The last record read. */
  lastHeader: ChainHeader;
  /** Of the next batch. */
  position: number;
  readonly #stream: LogStream;
  #chunks: Buffer[] = [];
  #chunkedBytes = 0;

  private constructor(stream: LogStream, header: ChainHeader, position: number) {
    this.#stream = stream;
    this.lastHeader = header;
    this.position = position;
  }

  static async from(stream: LogStream, position: number): Promise<StreamReader> {
    return new StreamReader(stream, await stream.headerBefore(position), position);
  }

  /** Reads one page of records, and yields the batches that they complete. */
  async *nextBatches(): AsyncGenerator<Buffer> {
    for (const { header, payload } of await this.#stream.read(this.lastHeader.sequence + 1)) {
      const batch = this.#add(header, payload);
      if (batch) yield batch;
    }
  }

  #add(header: ChainHeader, payload: Buffer): Buffer | undefined {
    const broken = (problem: string): Error => new BrokenStream(this.#stream.name, header.sequence, problem);
    if (!follows(this.lastHeader, header, payload))
      throw broken('the record does not follow from the one before');
    if (header.position !== this.position)
      throw broken(`it has position ${header.position}, not ${this.position}`);
    this.lastHeader = header;
    // What a deposed writer left unfinished was never acknowledged.
    if (header.counter === 0) return void this.#takeChunks();
    this.#chunks.push(payload);
    this.#chunkedBytes += payload.length;
    if (this.#chunkedBytes < header.batchBytes) return undefined;
    this.position += header.batchBytes;
    return Buffer.concat(this.#takeChunks());
  }

  #takeChunks(): Buffer[] {
    this.#chunkedBytes = 0;
    return this.#chunks.splice(0);
  }
}
