import type { Socket } from 'node:net';
import { createServer, type Server } from 'node:tls';
import type { Tls } from '../security/tls.ts';

/** Starts a TLS handshake. No frame starts with it, since that would be far over the largest length. */
const HANDSHAKE_BYTE = 0x16;

/** Sorts new connections into TLS and plain text by their first byte, as RocketMQ does. */
export class ProtocolDetector {
  readonly #server: Server;
  readonly #timeoutMs: number;
  readonly #admit: (socket: Socket, isEncrypted: boolean) => void;

  constructor({ cert, key }: Tls, timeoutMs: number, admit: (socket: Socket, isEncrypted: boolean) => void) {
    this.#timeoutMs = timeoutMs;
    this.#admit = admit;
    this.#server = createServer({ cert, key, handshakeTimeout: timeoutMs }, (socket) => {
      // Each renegotiation would cost the broker a signature, and the client next to nothing.
      socket.disableRenegotiation();
      admit(socket, true);
    }).on('tlsClientError', (_, socket) => socket.destroy());
  }

  enter(socket: Socket): void {
    const timer = setTimeout(() => socket.destroy(), this.#timeoutMs);
    socket
      .on('error', () => {})
      .once('close', () => clearTimeout(timer))
      .once('data', (chunk: Buffer) => {
        clearTimeout(timer);
        socket.pause().unshift(chunk);
        if (chunk[0] === HANDSHAKE_BYTE) this.#server.emit('connection', socket);
        else this.#admit(socket.resume(), false);
      });
  }
}
