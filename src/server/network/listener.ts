import { once } from 'node:events';
import { type AddressInfo, createServer, type Server } from 'node:net';
import { type Address, formatAddress } from '../../protocol/address.ts';
import { messageOf, OrderMqError } from '../../protocol/errors.ts';
import { hasErrno } from '../../store/disk.ts';
import { Peer, type PeerOptions } from './peer.ts';

const CONNECTIONS_MAX = 20_000;
/** How long a client gets to read its last answers. */
const LINGER_MS = 1000;

/** The one port, for name server and broker alike. */
export class Listener {
  readonly peers = new Set<Peer>();
  readonly #server: Server;

  constructor(options: PeerOptions, onError: (error: Error) => void) {
    const onClose: PeerOptions['onClose'] = (peer, error) => {
      this.peers.delete(peer);
      options.onClose(peer, error);
    };
    this.#server = createServer(
      { noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 },
      (socket) => {
        this.peers.add(new Peer(socket, { ...options, onClose }));
      },
    );
    this.#server.maxConnections = CONNECTIONS_MAX;
    this.#server.on('drop', () => onError(new Error(`There are already ${CONNECTIONS_MAX} connections`)));
    this.#server.once('listening', () => this.#server.on('error', onError));
  }

  async listen(address: Address): Promise<Address> {
    try {
      await once(this.#server.listen({ ...address, backlog: 4096 }), 'listening');
    } catch (cause) {
      const isInUse = hasErrno(cause, 'EADDRINUSE');
      const problem = isInUse ? 'another program is using the port' : messageOf(cause);
      const code = isInUse ? 'ADDRESS_IN_USE' : 'INVALID_ARGUMENT';
      throw new OrderMqError(code, `Cannot listen on ${formatAddress(address)}: ${problem}`, { cause });
    }
    const { address: host, port } = this.#server.address() as AddressInfo;
    return { host, port };
  }

  /** Takes no more connections, and ends the present ones once `lastAnswers` are written. */
  async close(lastAnswers: Promise<unknown>): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    await lastAnswers;
    for (const peer of this.peers) peer.end();
    const timer = setTimeout(() => this.peers.forEach((peer) => peer.destroy()), LINGER_MS);
    await closed;
    clearTimeout(timer);
  }
}
