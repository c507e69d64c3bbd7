import { constants, type ServerHttp2Stream } from 'node:http2';
import type { GrpcConnection } from './connection.ts';
import type { CallHeaders } from './headers.ts';
import { GRPC_LIMITS } from './limits.ts';

/** Before each request: a flag, and its length in 32 bits. */
const PREFIX_BYTES = 5;
const CHUNK_BYTES_MIN = 256;

/** One call's HTTP/2 stream, beneath the library: what it has in memory, and whether it is still wanted. */
export class Stream {
  readonly connection: GrpcConnection;
  readonly headers: CallHeaders;
  /** No request of it may run any more. */
  isCutOff = false;
  readonly #stream: ServerHttp2Stream;
  #cancellation: AbortController | undefined;
  #state: 'wanted' | 'stopped' | 'answered' = 'wanted';
  #arrivingBytes = 0;
  #unsentBytes = 0;
  /** Requests that have begun to arrive, and have not been taken up. */
  #waitingCount = 0;
  #prefixBytesSeen = 0;
  #requestBytesLeft = 0;

  constructor(stream: ServerHttp2Stream, headers: CallHeaders, connection: GrpcConnection) {
    const ownBytes = GRPC_LIMITS.overheadBytes + Object.values(headers).join('').length;
    this.connection = connection;
    this.headers = headers;
    this.#stream = stream;
    connection.streams.add(this);
    connection.hold(ownBytes);
    stream
      .on('data', (chunk: Buffer) => this.#noteChunk(chunk))
      .once('close', () => {
        connection.streams.delete(this);
        connection.hold(-ownBytes);
        connection.owe(-this.#unsentBytes);
        this.#setArriving(0);
        this.stop();
      });
    // A stream on which nothing comes runs out of time as half a request does.
    this.#setArriving(1);
  }

  /** Made when it is asked for, since many calls never need one. It does not abort once the call has its answer. */
  get signal(): AbortSignal {
    this.#cancellation ??= new AbortController();
    if (this.#state === 'stopped') this.#cancellation.abort();
    return this.#cancellation.signal;
  }

  stop(): void {
    if (this.#state !== 'wanted') return;
    this.#state = 'stopped';
    this.#cancellation?.abort();
  }

  noteTakenUp(request: Buffer): void {
    const isLast = --this.#waitingCount === 0;
    this.#setArriving(isLast ? 0 : this.#arrivingBytes - request.length);
  }

  noteAnswered(): void {
    if (this.#state === 'wanted') this.#state = 'answered';
  }

  /** Counts a reply until the returned function says that it is written, or the stream closes. */
  owe(bytes: number): () => void {
    const count = (change: number): void => {
      if (this.#stream.destroyed) return;
      this.#unsentBytes += change;
      this.connection.owe(change);
    };
    count(bytes);
    return () => count(-bytes);
  }

  /** For a request that has not arrived whole, and so has not run. Clients see `RESOURCE_EXHAUSTED`. */
  destroy(): void {
    this.isCutOff = true;
    this.#stream.removeAllListeners('data').pause();
    // Node 20 can allocate without end if one stream is reset while it reports the close of another.
    setImmediate(() => {
      this.#stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM);
      this.#stream.destroy();
    });
  }

  /** The library makes objects of every chunk and every request at once, however many and small they are. */
  #noteChunk(chunk: Buffer): void {
    for (let at = 0; at < chunk.length;) {
      if (this.#prefixBytesSeen === PREFIX_BYTES) {
        const count = Math.min(this.#requestBytesLeft, chunk.length - at);
        at += count;
        this.#requestBytesLeft -= count;
      } else {
        const byte = chunk[at++]!;
        if (this.#prefixBytesSeen++ > 0) this.#requestBytesLeft = this.#requestBytesLeft * 256 + byte;
        else if (++this.#waitingCount > GRPC_LIMITS.waitingRequestsPerStream) return this.destroy();
      }
      if (this.#prefixBytesSeen === PREFIX_BYTES && this.#requestBytesLeft === 0) this.#prefixBytesSeen = 0;
    }
    // A chunk keeps alive all that was read with it, which is four full frames at most.
    this.#setArriving(
      this.#arrivingBytes + Math.max(chunk.length, chunk.buffer.byteLength >> 2, CHUNK_BYTES_MIN),
    );
  }

  #setArriving(bytes: number): void {
    this.#arrivingBytes = this.#stream.destroyed ? 0 : bytes;
    this.connection.terms.budgets.halfFrames.set(this, this.#arrivingBytes);
  }
}
