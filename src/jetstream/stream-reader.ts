import { BrokenStream, follows, type ChainHeader } from './chain.ts';
import type { LogStream } from './log-stream.ts';

/** Turns a stream's records back into batches. It checks the chain, and never goes past a break. */
export class StreamReader {
  /** The last record read. */
  link: ChainHeader;
  /** Of the next batch. */
  position: number;
  readonly #stream: LogStream;
  #chunks: Buffer[] = [];
  #chunkedBytes = 0;

  private constructor(stream: LogStream, link: ChainHeader, position: number) {
    this.#stream = stream;
    this.link = link;
    this.position = position;
  }

  static async from(stream: LogStream, position: number): Promise<StreamReader> {
    return new StreamReader(stream, await stream.linkBefore(position), position);
  }

  /** Reads one page of records, and yields the batches that they complete. */
  async *nextBatches(): AsyncGenerator<Buffer> {
    for (const { link, payload } of await this.#stream.read(this.link.sequence + 1)) {
      const batch = this.#add(link, payload);
      if (batch) yield batch;
    }
  }

  #add(link: ChainHeader, payload: Buffer): Buffer | undefined {
    const broken = (problem: string): Error => new BrokenStream(this.#stream.name, link.sequence, problem);
    if (!follows(this.link, link, payload)) throw broken('the record does not follow from the one before');
    if (link.position !== this.position)
      throw broken(`it has position ${link.position}, not ${this.position}`);
    this.link = link;
    // What a deposed writer left unfinished was never acknowledged.
    if (link.counter === 0) return void this.#takeChunks();
    this.#chunks.push(payload);
    this.#chunkedBytes += payload.length;
    if (this.#chunkedBytes < link.batchBytes) return undefined;
    this.position += link.batchBytes;
    return Buffer.concat(this.#takeChunks());
  }

  #takeChunks(): Buffer[] {
    this.#chunkedBytes = 0;
    return this.#chunks.splice(0);
  }
}
