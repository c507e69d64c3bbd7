import { constants, type IncomingHttpHeaders, type ServerHttp2Stream } from 'node:http2';
import type { GrpcConnection } from './connection.ts';
import { GRPC_LIMITS } from './limits.ts';

/** One call's HTTP/2 stream, beneath the library: what it has in memory, and whether it is still wanted. */
export class Stream {
  readonly connection: GrpcConnection;
  readonly headers: IncomingHttpHeaders;
  readonly #stream: ServerHttp2Stream;
  #cancellation: AbortController | undefined;
  #isStopped = false;
  #arrivingBytes = 0;
  #unsentBytes = 0;

  constructor(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, connection: GrpcConnection) {
    this.connection = connection;
    this.headers = headers;
    this.#stream = stream;
    connection.streams.add(this);
    // From its start, so that a stream on which nothing comes runs out of time like half a request.
    this.#noteArriving(GRPC_LIMITS.callOverheadBytes);
    stream
      .on('data', (chunk: Buffer) => this.#noteArriving(this.#arrivingBytes + chunk.length))
      .once('close', () => {
        connection.streams.delete(this);
        this.#noteArriving(0);
        connection.owe(-this.#unsentBytes);
        this.#unsentBytes = 0;
        this.stop();
      });
  }

  get isOpen(): boolean {
    return !this.#stream.destroyed;
  }

  /** Made when it is asked for, since most calls never need one. */
  get signal(): AbortSignal {
    this.#cancellation ??= new AbortController();
    if (this.#isStopped) this.#cancellation.abort();
    return this.#cancellation.signal;
  }

  stop(): void {
    this.#isStopped = true;
    this.#cancellation?.abort();
  }

  /** What came so far was a whole request. */
  noteRequest(): void {
    this.#noteArriving(0);
  }

  /** Counts a reply until the returned function says that it is written, or the stream closes. */
  owe(bytes: number): () => void {
    const count = (change: number): void => {
      if (!this.isOpen) return;
      this.#unsentBytes += change;
      this.connection.owe(change);
    };
    count(bytes);
    return () => count(-bytes);
  }

  /** For the budget of unfinished requests. Clients see `RESOURCE_EXHAUSTED`. */
  destroy(): void {
    this.#stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM);
    this.#stream.destroy();
  }

  #noteArriving(bytes: number): void {
    this.#arrivingBytes = this.isOpen ? bytes : 0;
    this.connection.terms.budgets.halfFrames.set(this, this.#arrivingBytes);
  }
}
