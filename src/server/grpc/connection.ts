import type { ServerHttp2Session } from 'node:http2';
import type { Socket } from 'node:net';
import type { Address } from '../../model/address.ts';
import type { Connection, ConnectionTerms } from '../remoting/listener.ts';
import { PEER_LIMITS } from '../remoting/limits.ts';
import { type KnownClient, tooMany } from './known-clients.ts';
import { GRPC_LIMITS } from './limits.ts';

/** One HTTP/2 connection, and what it costs. */
export class GrpcConnection implements Connection {
  readonly address: Address;
  /** This broker's address as the client should use it. */
  readonly brokerAddress: Address;
  readonly terms: ConnectionTerms;
  readonly clients = new Set<KnownClient>();
  /** What is to be told when the connection ends in good order. */
  readonly streams = new Set<{ stop(): void }>();
  /** Of its last call. Pings do not count. */
  lastHeardMs = 0;
  pendingCount = 0;
  /** Why the broker closed it. */
  closeReason: unknown;
  /** A client may retry for ever, so a connection gets one line in the log. */
  hasReportedDenial = false;
  readonly #socket: Socket;
  readonly #session: ServerHttp2Session;
  #heldBytes = 0;
  #unsentBytes = 0;

  constructor(
    socket: Socket,
    session: ServerHttp2Session,
    terms: ConnectionTerms,
    advertise: Address | undefined,
  ) {
    this.address = addressOf(socket.remoteAddress, socket.remotePort);
    this.brokerAddress = advertise ?? addressOf(socket.localAddress, socket.localPort);
    this.terms = terms;
    this.#socket = socket;
    this.#session = session;
    socket.once('close', () => {
      terms.budgets.held.set(this, 0);
      terms.budgets.unsent.set(this, 0);
    });
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed && !this.#session.destroyed;
  }

  get isEnding(): boolean {
    return this.#session.closed;
  }

  /** It is behind with its reading, and gets no more messages. */
  get isBackedUp(): boolean {
    return this.#unsentBytes > PEER_LIMITS.unsentBytes;
  }

  /** Counts a call while it is in progress, or refuses it. */
  async during<T>(requestBytes: number, work: () => T | Promise<T>): Promise<T> {
    const { callsPerConnection, callBytesPerConnection, overheadBytes } = GRPC_LIMITS;
    const bytes = requestBytes + overheadBytes;
    if (this.pendingCount >= callsPerConnection || this.#heldBytes + bytes > callBytesPerConnection) {
      const most = `${callsPerConnection} calls in progress, of ${callBytesPerConnection} bytes together`;
      throw tooMany(`A connection may have ${most}`);
    }
    this.pendingCount++;
    this.hold(bytes);
    try {
      return await work();
    } finally {
      this.pendingCount--;
      this.hold(-bytes);
    }
  }

  /** Counts bytes that the broker keeps for it. A negative number ends that. */
  hold(bytes: number): void {
    this.#heldBytes += bytes;
    if (this.isOpen) this.terms.budgets.held.set(this, this.#heldBytes);
  }

  /** Counts bytes that it has yet to read. A negative number ends that. */
  owe(bytes: number): void {
    this.#unsentBytes += bytes;
    if (this.isOpen) this.terms.budgets.unsent.set(this, this.#unsentBytes);
  }

  /** Sends GOAWAY, and closes once the calls in progress are answered. Those that only wait end now. */
  end(): void {
    this.#session.close();
    for (const stream of this.streams) stream.stop();
  }

  destroy(reason?: unknown): void {
    this.closeReason ??= reason;
    this.#socket.destroy();
  }
}

function addressOf(host = '0.0.0.0', port = 0): Address {
  return { host: host.replace(/^::ffff:(?=\d+\.)/, ''), port };
}
