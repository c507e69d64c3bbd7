import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import type { NatsCluster } from './nats.ts';

/** One broker's network to the NATS servers. While it is cut, bytes wait, as they do in a real partition. */
export class Wire {
  urls = '';
  readonly #listeners: Server[] = [];
  readonly #sockets = new Map<Socket, 'broker' | 'nats'>();
  #cutFrom = new Set<string>();
  #trap: ((bytes: Buffer) => boolean) | undefined;

  static async to({ servers }: NatsCluster): Promise<Wire> {
    const wire = new Wire();
    for (const { port } of servers) {
      const listener = createServer({ noDelay: true }, (broker) => {
        const nats = connect({ host: '127.0.0.1', port, noDelay: true });
        wire.#carry('broker', broker, nats);
        wire.#carry('nats', nats, broker);
      });
      await once(listener.listen(0, '127.0.0.1'), 'listening');
      wire.#listeners.push(listener);
    }
    wire.urls = wire.#listeners
      .map((listener) => `127.0.0.1:${(listener.address() as AddressInfo).port}`)
      .join();
    return wire;
  }

  /** Holds back what these sides send. */
  cut(sides = ['broker', 'nats']): void {
    this.#cutFrom = new Set(sides);
    for (const [socket, side] of this.#sockets) {
      if (this.#cutFrom.has(side)) socket.pause();
      else socket.resume();
    }
  }

  mend(): void {
    this.cut([]);
  }

  /** Holds back what the broker sends, from the next write that has `text`. Resolves to the way to let it go. */
  holdAt(text: string): Promise<() => void> {
    return new Promise((resolve) => {
      this.#trap = (bytes) => {
        if (!bytes.includes(text)) return false;
        this.#trap = undefined;
        this.cut(['broker']);
        resolve(() => this.mend());
        return true;
      };
    });
  }

  /** Ends the connections, and loses what was held back. */
  reset(): void {
    for (const socket of this.#sockets.keys()) socket.destroy();
    this.mend();
  }

  close(): void {
    for (const listener of this.#listeners) listener.close();
    this.reset();
  }

  #carry(side: 'broker' | 'nats', source: Socket, sink: Socket): void {
    this.#sockets.set(source, side);
    source.on('data', (bytes: Buffer) => {
      if (side === 'broker' && this.#trap?.(bytes)) source.unshift(bytes);
      else sink.write(bytes);
    });
    source.on('error', () => {});
    source.on('close', () => {
      this.#sockets.delete(source);
      sink.end();
    });
    if (this.#cutFrom.has(side)) source.pause();
  }
}
