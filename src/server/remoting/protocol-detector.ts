import type { Socket } from 'node:net';
import { createServer, type Server } from 'node:tls';
import { makeCertificate, type Tls } from '../security/tls.ts';

// No frame starts with either byte, since that would be far over the largest length.
const TLS_HANDSHAKE_BYTE = 0x16;
/** The `P` of `PRI * HTTP/2.0`. */
const HTTP2_PREFACE_BYTE = 0x50;

export interface Detected {
  readonly protocol: 'remoting' | 'grpc';
  readonly isEncrypted: boolean;
}

export interface DetectorOptions {
  /** The operator's certificate, as it is now. */
  readonly tls: () => Tls | undefined;
  /** For the first byte, and again for a handshake. */
  readonly timeoutMs: number;
  /** Where it keeps those that have yet to send a byte. */
  readonly silent: Set<Socket>;
  /** The socket may be paused. */
  readonly admit: (socket: Socket, detected: Detected) => void;
  readonly onError: (error: Error) => void;
}

/** Sorts new connections by their first byte, as RocketMQ does, and those with TLS by what they negotiate. */
export class ProtocolDetector {
  readonly #options: DetectorOptions;
  #tlsServer: { readonly tls: Tls | undefined; readonly ready: Promise<Server> } | undefined;

  constructor(options: DetectorOptions) {
    this.#options = options;
  }

  enter(socket: Socket): void {
    const timer = setTimeout(() => socket.destroy(), this.#options.timeoutMs);
    const stopWaiting = (): void => {
      clearTimeout(timer);
      this.#options.silent.delete(socket);
    };
    this.#options.silent.add(socket);
    socket
      .on('error', () => {})
      .once('close', stopWaiting)
      .once('data', (chunk: Buffer) => {
        stopWaiting();
        socket.pause().unshift(chunk);
        if (chunk[0] === TLS_HANDSHAKE_BYTE) return void this.#shakeHands(socket);
        const protocol = chunk[0] === HTTP2_PREFACE_BYTE ? 'grpc' : 'remoting';
        this.#options.admit(socket, { protocol, isEncrypted: false });
      });
  }

  async #shakeHands(socket: Socket): Promise<void> {
    try {
      const tls = this.#options.tls();
      if (!this.#tlsServer || this.#tlsServer.tls !== tls)
        this.#tlsServer = { tls, ready: this.#createTlsServer(tls) };
      const server = await this.#tlsServer.ready;
      if (!socket.destroyed) server.emit('connection', socket);
    } catch (error) {
      socket.destroy();
      this.#options.onError(error as Error);
    }
  }

  async #createTlsServer(tls: Tls | undefined): Promise<Server> {
    const { timeoutMs, admit } = this.#options;
    const { cert, key } = tls ?? (await makeCertificate());
    return createServer({ cert, key, handshakeTimeout: timeoutMs, ALPNProtocols: ['h2'] }, (socket) => {
      // Each renegotiation would cost the broker a signature, and the client next to nothing.
      socket.disableRenegotiation();
      socket.on('error', () => {});
      admit(socket, { protocol: socket.alpnProtocol === 'h2' ? 'grpc' : 'remoting', isEncrypted: true });
    }).on('tlsClientError', (_, socket) => socket.destroy());
  }
}
