import type {
  Http2Server,
  Http2Session,
  IncomingHttpHeaders,
  ServerHttp2Session,
  ServerHttp2Stream,
} from 'node:http2';
import type { Socket } from 'node:net';
import { type ConnectionInjector, Server, ServerCredentials } from '@grpc/grpc-js';
import type { Clock } from '../../core/context.ts';
import { formatAddress, parseAddress } from '../../model/address.ts';
import { messageOf } from '../../model/errors.ts';
import { METHOD_NAMES, type MethodName, pathOf } from '../../protocol/grpc/methods.ts';
import type { Forwarder } from '../forwarding/forwarder.ts';
import type { BrokerNode } from '../node/node.ts';
import type { ConnectionTerms } from '../remoting/listener.ts';
import type { Security } from '../security/security.ts';
import { GrpcConnection } from './connection.ts';
import { Exchange, type ExchangeParts, type LibraryCall } from './exchange.ts';
import { STREAM_HEADER, takeHeaders } from './headers.ts';
import { KnownClients } from './known-clients.ts';
import { GRPC_LIMITS } from './limits.ts';
import { CLIENT_HOOKS } from './rpcs.ts';
import { Stream } from './stream.ts';

export interface FrontEndParts {
  readonly node: BrokerNode;
  readonly clock: Clock;
  readonly forwarder: Forwarder;
  readonly security: Security;
}

const SWEEP_MS = 1000;

/** Serves RocketMQ 5's clients on connections that the listener hands over, with TLS already taken off. */
export class GrpcFrontEnd {
  readonly #clock: Clock;
  readonly #parts: ExchangeParts;
  readonly #server = new Server({
    'grpc.enable_channelz': 0,
    'grpc.max_concurrent_streams': GRPC_LIMITS.callsPerConnection,
    'grpc.max_receive_message_length': GRPC_LIMITS.sendBytes,
  });
  readonly #injector: ConnectionInjector;
  readonly #http2: Http2Server;
  readonly #connections = new Map<Http2Session, GrpcConnection>();
  readonly #streams = new Map<string, Stream>();
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  #lastStreamId = 0;

  constructor({ node, clock, forwarder, security }: FrontEndParts) {
    const clients = new KnownClients({
      clock,
      forwarder,
      onNotice: (client, notice, body) => CLIENT_HOOKS.some((hook) => hook.onNotice?.(client, notice, body)),
    });
    this.#clock = clock;
    this.#parts = { node, clients, security };
    for (const name of METHOD_NAMES) this.#register(name);
    this.#injector = this.#server.createConnectionInjector(ServerCredentials.createInsecure());
    this.#http2 = http2ServerOf(this.#server);
    const [serve] = this.#http2.listeners('stream');
    this.#http2.removeAllListeners('stream').on('stream', (stream, headers) => {
      if (this.#admit(stream, headers)) serve!(stream, headers);
    });
  }

  open(socket: Socket, terms: ConnectionTerms): GrpcConnection | undefined {
    if (socket.destroyed) return undefined;
    const { node, clients } = this.#parts;
    const { advertise } = node.settings;
    let session!: ServerHttp2Session;
    this.#http2.once('session', (opened) => (session = opened));
    this.#injector.injectConnection(socket);
    const connection = new GrpcConnection(
      socket,
      session,
      terms,
      advertise === undefined ? undefined : parseAddress(advertise),
    );
    connection.lastHeardMs = this.#clock.steadyMs();
    this.#connections.set(session, connection);
    socket.once('close', () => {
      this.#connections.delete(session);
      clients.noteClosed(connection);
      const { address, closeReason } = connection;
      if (closeReason)
        node.logger.warn(
          { client: formatAddress(address) },
          `Closed a connection. ${messageOf(closeReason)}`,
        );
    });
    return connection;
  }

  /** After the listener has closed the connections. */
  close(): void {
    clearInterval(this.#sweeper);
    this.#server.forceShutdown();
  }

  /** The library gets bytes, so that nothing is decoded for a stranger. On the wire, one reply is a stream of one. */
  #register(name: MethodName): void {
    const asIs = (bytes: Buffer): Buffer => bytes;
    const serve = (call: LibraryCall): void => {
      const stream = this.#streams.get(call.metadata.get(STREAM_HEADER)[0] as string);
      if (!stream || stream.isCutOff) return;
      if ('request' in call) void new Exchange(name, call, stream, this.#parts).answer(call.request);
      else void new Exchange('Telemetry', call, stream, this.#parts).converse(call);
    };
    this.#server.register(pathOf(name), serve, asIs, asIs, name === 'Telemetry' ? 'bidi' : 'serverStream');
  }

  /** Sees each stream before the library does. */
  #admit(stream: ServerHttp2Stream, headers: IncomingHttpHeaders): boolean {
    const connection = this.#connections.get(stream.session!);
    // It may have been reset already. The library would still refuse an unknown method on it, and that throws.
    if (!connection || stream.closed || stream.destroyed) {
      stream.on('error', () => {}).resume();
      return false;
    }
    const id = String(++this.#lastStreamId);
    connection.lastHeardMs = this.#clock.steadyMs();
    this.#streams.set(id, new Stream(stream, takeHeaders(headers, id), connection));
    stream.once('close', () => this.#streams.delete(id));
    return true;
  }

  #sweep(): void {
    const cutoffMs = this.#clock.steadyMs() - GRPC_LIMITS.silenceMs;
    this.#parts.clients.dropSilentSince(cutoffMs);
    for (const connection of this.#connections.values()) {
      // Node can leave the socket open after a session that failed.
      if (!connection.isOpen) connection.destroy();
      // A live client may keep its Telemetry stream on one connection, and make its calls on another.
      const isInUse = connection.clients.size > 0 && connection.streams.size > 0;
      if (isInUse || connection.lastHeardMs > cutoffMs) continue;
      if (connection.isEnding) connection.destroy();
      else connection.end();
    }
  }
}

/**
 * The library shows neither connections nor bytes under way, and the limits need both. This is the one private
 * field that is read, and the reason why its version is pinned.
 */
function http2ServerOf(server: Server): Http2Server {
  const [http2] = (server as unknown as { http2Servers: Map<Http2Server, unknown> }).http2Servers.keys();
  return http2!;
}
