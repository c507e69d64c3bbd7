import { createServer, type Server } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { Socket } from 'node:net';
import type { Logger } from 'pino';
import type { Disk } from '../../store/disk.ts';
import { listen } from '../listen.ts';
import type { Security } from '../security/security.ts';
import type { Settings } from '../settings.ts';
import type { App } from './app.ts';
import { Callers } from './callers.ts';
import type { Services, Serving } from './routes.ts';
import { SyncTimes } from './sync-times.ts';

const CONNECTIONS_MAX = 1000;
const TIMEOUTS_MS = { requestTimeout: 30_000, handshakeTimeout: 30_000 };

/** The HTTP port. It opens before the log is replayed and closes last, so that a probe can tell slow from dead. */
export class HttpServer {
  address!: string;
  readonly #services: Services;
  readonly #server: Server;
  /** The server itself does not keep those that have yet to finish a TLS handshake. */
  readonly #sockets = new Set<Socket>();

  static async open(settings: Settings, security: Security, logger: Logger): Promise<HttpServer> {
    const http = new HttpServer(settings, security, logger);
    const address = { host: settings.host, port: Number(settings.httpPort) };
    http.address = await listen(http.#server, address, 'httpPort (--http-port)');
    http.#server.on('error', (error) => logger.warn(`Refused an HTTP connection: ${error.message}`));
    return http;
  }

  private constructor(settings: Settings, security: Security, logger: Logger) {
    this.#services = {
      callers: new Callers(settings, security, logger),
      metrics: { shardName: settings.shard, syncTimes: new SyncTimes(), security },
      serving: undefined,
    };
    // Loaded for the first request, so that a restart does not wait for it.
    let app: Promise<App> | undefined;
    const loadApp = async (): Promise<App> =>
      (await import('./app.ts')).createApp(settings, this.#services, logger);
    this.#server = security.tls ? secureServerOf(security) : createServer(TIMEOUTS_MS);
    this.#server.maxConnections = CONNECTIONS_MAX;
    this.#server
      .on('request', (request, response) => {
        (app ??= loadApp())
          .then((answer) => answer(request, response))
          .catch((error: unknown) => {
            logger.error({ err: error }, 'An HTTP request failed');
            response.destroy();
          });
      })
      .on('connection', (socket) => {
        this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
      });
  }

  /** The same disk, with its syncs counted in the metrics. */
  timed(disk: Disk): Disk {
    return this.#services.metrics.syncTimes.timed(disk);
  }

  /** Makes the node ready, or with nothing, not ready. */
  serve(serving: Serving | undefined): void {
    this.#services.serving = serving;
  }

  async close(): Promise<void> {
    const closed = new Promise((resolve) => this.#server.close(resolve));
    for (const socket of this.#sockets) socket.destroy();
    await Promise.all([closed, this.#services.callers.close()]);
  }
}

function secureServerOf(security: Security): Server {
  const pair = (): { cert: Buffer; key: Buffer } => ({ cert: security.tls!.cert, key: security.tls!.key });
  const server = createSecureServer({ ...TIMEOUTS_MS, ...pair() });
  security.onReload(() => server.setSecureContext(pair()));
  return server;
}
