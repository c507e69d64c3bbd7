import type { Socket } from 'node:net';
import type { Clock, Link } from '../../core/context.ts';
import { type Address, encodeHost, formatAddress } from '../../protocol/address.ts';
import { RequestCode, ResponseCode } from '../../protocol/codes.ts';
import {
  EMPTY_BODY,
  encodeFrameHead,
  type Frame,
  FrameFlag,
  FrameReader,
  OUR_DIALECT,
} from '../../protocol/frame.ts';
import { MIB } from '../../protocol/limits.ts';
import type { Reply } from './exchange.ts';

export interface PeerOptions {
  readonly clock: Clock;
  readonly advertise: Address | undefined;
  /** May return a promise, and no more requests are read until it settles. */
  readonly onRequest: (request: Frame, peer: Peer) => Promise<void> | undefined;
  readonly onClose: (peer: Peer, error?: unknown) => void;
}

/** While this much is waiting for a client to read it, the client gets no more messages and is not heard. */
const UNSENT_BYTES_MAX = 8 * MIB;

let lastPeerId = 0;

/** One client's connection. */
export class Peer implements Link {
  readonly id = ++lastPeerId;
  readonly address: string;
  readonly bornHost: Buffer;
  /** The broker's address as this client should use it, and as message ids carry it. */
  readonly brokerAddress: string;
  readonly storeHost: Buffer;
  lastHeardMs: number;
  /** Requests that have no answer yet. */
  pendingCount = 0;
  readonly #socket: Socket;
  readonly #options: PeerOptions;
  readonly #reader = new FrameReader();
  #encoding: Frame['encoding'] = 'json';
  #isPaused = false;
  #readingBytes = 0;
  #waitingForRoom: (() => void)[] = [];
  #error: unknown;

  constructor(socket: Socket, options: PeerOptions) {
    const remote = addressOf(socket.remoteAddress, socket.remotePort);
    const local = options.advertise ?? addressOf(socket.localAddress, socket.localPort);
    this.address = formatAddress(remote);
    this.bornHost = encodeHost(remote);
    this.brokerAddress = formatAddress(local);
    this.storeHost = encodeHost(local);
    this.lastHeardMs = options.clock.steadyMs();
    this.#socket = socket;
    this.#options = options;
    socket
      .on('data', (chunk: Buffer) => {
        this.lastHeardMs = options.clock.steadyMs();
        this.#reader.push(chunk);
        this.#readRequests();
      })
      .on('drain', () => this.#announceRoom())
      // A reset is how many clients say goodbye, and `close` follows it.
      .on('error', () => {})
      .on('close', () => {
        this.#announceRoom();
        options.onClose(this, this.#error);
      });
  }

  get isOpen(): boolean {
    return this.#socket.writable;
  }

  reply(
    request: Frame,
    { code = ResponseCode.success, remark, fields: values, body = EMPTY_BODY }: Reply,
  ): void {
    if (request.flag & FrameFlag.oneway) return;
    const fields: Record<string, string> = {};
    for (const name in values) if (values[name] !== undefined) fields[name] = String(values[name]);
    const { encoding, opaque } = request;
    this.#write({ encoding, code, opaque, flag: FrameFlag.response, remark, fields }, body);
  }

  promptRebalance(consumerGroup: string): void {
    if (this.#socket.writableLength > UNSENT_BYTES_MAX) return;
    const header = {
      code: RequestCode.membersChanged,
      opaque: 0,
      flag: FrameFlag.oneway,
      fields: { consumerGroup },
    };
    this.#write({ encoding: this.#encoding, ...header }, EMPTY_BODY);
  }

  /** Reads messages for this client once it has room for them, so that one that never reads costs little. */
  async whenRoomFor<T>(sizeBytes: number, read: () => Promise<T>): Promise<T> {
    while (this.#isBackedUp()) await this.#room();
    this.#readingBytes += sizeBytes;
    try {
      return await read();
    } finally {
      // By then the reply is in the socket, and counted there.
      setImmediate(() => {
        this.#readingBytes -= sizeBytes;
        this.#announceRoom();
      });
    }
  }

  /** Sends what is written, then closes. */
  end(): void {
    this.#socket.destroySoon();
  }

  destroy(error?: unknown): void {
    this.#error ??= error;
    this.#socket.destroy();
  }

  #readRequests(): void {
    try {
      while (!this.#isPaused && this.isOpen) {
        if (this.#socket.writableLength > 2 * UNSENT_BYTES_MAX) return this.#pauseUntil(this.#room());
        const frame = this.#reader.next();
        if (!frame) return;
        if (frame.flag & FrameFlag.response) continue;
        this.#encoding = frame.encoding;
        const pause = this.#options.onRequest(frame, this);
        if (pause) this.#pauseUntil(pause);
      }
    } catch (error) {
      this.destroy(error);
    }
  }

  #pauseUntil(condition: Promise<void>): void {
    this.#isPaused = true;
    this.#socket.pause();
    const resume = (): void => {
      this.#isPaused = false;
      this.#socket.resume();
      this.#readRequests();
    };
    condition.then(resume, resume);
  }

  #isBackedUp(): boolean {
    const unsentBytes = this.isOpen ? this.#socket.writableLength : 0;
    return this.#readingBytes + unsentBytes > UNSENT_BYTES_MAX;
  }

  #room(): Promise<void> {
    return new Promise((resolve) => this.#waitingForRoom.push(resolve));
  }

  #announceRoom(): void {
    for (const resolve of this.#waitingForRoom.splice(0)) resolve();
  }

  #write(header: Omit<Frame, 'body' | 'language' | 'version'>, body: Buffer | readonly Buffer[]): void {
    if (!this.isOpen) return;
    const parts: readonly Buffer[] = Buffer.isBuffer(body) ? [body] : body;
    const bodyBytes = parts.reduce((sum, { length }) => sum + length, 0);
    const head = encodeFrameHead({ ...OUR_DIALECT, ...header, body: EMPTY_BODY }, bodyBytes);
    // The replies that one batch releases share a system call.
    if (this.#socket.writableCorked === 0) {
      this.#socket.cork();
      process.nextTick(() => this.#socket.uncork());
    }
    this.#socket.write(head);
    for (const part of parts) if (part.length > 0) this.#socket.write(part);
  }
}

function addressOf(host = '0.0.0.0', port = 0): Address {
  return { host: host.replace(/^::ffff:(?=\d+\.)/, ''), port };
}
