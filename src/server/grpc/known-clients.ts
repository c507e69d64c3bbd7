import type { Clock } from '../../core/context.ts';
import type { Address } from '../../model/address.ts';
import { OrderMqError } from '../../model/errors.ts';
import { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import { Refusal } from '../../protocol/grpc/status.ts';
import type { CallerIdentity } from '../forwarding/call.ts';
import type { Caller, Forwarder } from '../forwarding/forwarder.ts';
import type { Access } from '../security/access.ts';
import type { Notice } from '../service/context.ts';
import type { GrpcConnection } from './connection.ts';
import { GRPC_LIMITS } from './limits.ts';

/** The broker's end of a Telemetry stream. */
export interface TelemetryStream {
  /** False if the client is behind with its reading. */
  offer(command: v2.ITelemetryCommand): boolean;
  end(): void;
}

interface ClientParts {
  readonly clock: Clock;
  readonly forwarder: Forwarder;
  readonly onNotice: (client: KnownClient, notice: Notice, body: Buffer) => boolean;
}

/** One client id of one account, from its first call until it leaves, falls silent or has no connection left. */
export class KnownClient {
  /** Where there are accounts it starts with the access key, so no account can pass for another's client. */
  readonly id: string;
  readonly brokerAddress: Address;
  readonly caller: Caller;
  readonly connections = new Set<GrpcConnection>();
  /** Its latest, whose rights have been checked. Calls may come before any, and after a restart they do. */
  settings: v2.ISettings | undefined;
  lastHeardMs = 0;
  readonly #identity: CallerIdentity & { access: Access };
  readonly #streams = new Set<TelemetryStream>();
  readonly #onLeave: () => void;
  #hasLeft = false;

  constructor(
    id: string,
    access: Access,
    connection: GrpcConnection,
    parts: ClientParts,
    onLeave: () => void,
  ) {
    const { address, brokerAddress } = connection;
    this.id = id;
    this.brokerAddress = brokerAddress;
    this.#onLeave = onLeave;
    this.#identity = {
      address,
      brokerAddress,
      access,
      onNotice: (notice, body) => parts.onNotice(this, notice, body),
    };
    this.caller = parts.forwarder.open(this.#identity);
  }

  /** As of its last call, since a reload may give it more rights. */
  get access(): Access {
    return this.#identity.access;
  }

  set access(access: Access) {
    this.#identity.access = access;
  }

  /** Writes to its newest Telemetry stream that has room. False if there is none. */
  push(command: v2.ITelemetryCommand): boolean {
    return [...this.#streams].reverse().some((stream) => stream.offer(command));
  }

  /** Returns the way to take it back. */
  addStream(stream: TelemetryStream): () => void {
    const { telemetryStreamsPerClient: countMax } = GRPC_LIMITS;
    if (this.#streams.size >= countMax) throw tooMany(`A client may have ${countMax} Telemetry streams`);
    this.#streams.add(stream);
    return () => this.#streams.delete(stream);
  }

  /** Each shard sees its connection close. Should it call again, it is a new client, and sends its settings anew. */
  leave(): void {
    if (this.#hasLeft) return;
    this.#hasLeft = true;
    this.#onLeave();
    for (const connection of this.connections) connection.clients.delete(this);
    for (const stream of this.#streams) stream.end();
    this.caller.close();
  }
}

export class KnownClients {
  readonly #parts: ClientParts;
  readonly #byId = new Map<string, KnownClient>();

  constructor(parts: ClientParts) {
    this.#parts = parts;
  }

  hear(clientId: string, access: Access, connection: GrpcConnection): KnownClient {
    const { clientIdBytes, clients, clientsPerConnection } = GRPC_LIMITS;
    if (clientId === '' || Buffer.byteLength(clientId) > clientIdBytes) {
      const problem = `The header x-mq-client-id must have 1 to ${clientIdBytes} bytes`;
      throw new Refusal(v2.Code.CLIENT_ID_REQUIRED, problem);
    }
    const id = access.accessKey ? `${encodeURIComponent(access.accessKey)}/${clientId}` : clientId;
    let client = this.#byId.get(id);
    if (!client?.connections.has(connection) && connection.clients.size >= clientsPerConnection)
      throw tooMany(`A connection may carry ${clientsPerConnection} client ids`);
    if (!client) {
      if (this.#byId.size >= clients) throw tooMany(`The broker already has ${clients} gRPC clients`);
      client = new KnownClient(id, access, connection, this.#parts, () => this.#byId.delete(id));
      this.#byId.set(id, client);
    }
    client.access = access;
    client.lastHeardMs = this.#parts.clock.steadyMs();
    client.connections.add(connection);
    connection.clients.add(client);
    return client;
  }

  noteClosed(connection: GrpcConnection): void {
    for (const client of connection.clients) {
      client.connections.delete(connection);
      if (client.connections.size === 0) client.leave();
    }
  }

  dropSilentSince(cutoffMs: number): void {
    for (const client of this.#byId.values()) if (client.lastHeardMs <= cutoffMs) client.leave();
  }
}

export function tooMany(problem: string): OrderMqError {
  return new OrderMqError('LIMIT_EXCEEDED', problem, { retryable: true });
}
