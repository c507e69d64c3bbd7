// The way of every request: the signature, then the rights, then the work, and one mapping of what went wrong.
import { type ServerDuplexStream, type ServerWritableStream, status as GrpcStatus } from '@grpc/grpc-js';
import { formatAddress } from '../../model/address.ts';
import { hasCode, OrderMqError } from '../../model/errors.ts';
import { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import {
  decodeRequest,
  encodeResponse,
  type GrpcResponse,
  type MethodName,
} from '../../protocol/grpc/methods.ts';
import { Refusal, statusOf } from '../../protocol/grpc/status.ts';
import type { BrokerNode } from '../node/node.ts';
import { FULL_ACCESS } from '../security/access.ts';
import type { Security } from '../security/security.ts';
import { authenticate } from './authentication.ts';
import { type KnownClient, type KnownClients, tooMany } from './known-clients.ts';
import { GRPC_LIMITS } from './limits.ts';
import type { Call, Rpc } from './rpc.ts';
import { RPCS } from './rpcs.ts';
import type { Stream } from './stream.ts';

export interface ExchangeParts {
  readonly node: BrokerNode;
  readonly security: Security;
  readonly clients: KnownClients;
}

export type LibraryCall = ServerWritableStream<Buffer, Buffer> | ServerDuplexStream<Buffer, Buffer>;

/** One call of a method, from its bytes to its replies. */
export class Exchange<Name extends MethodName> {
  readonly #name: Name;
  readonly #call: LibraryCall;
  readonly #stream: Stream;
  readonly #parts: ExchangeParts;

  constructor(name: Name, call: LibraryCall, stream: Stream, parts: ExchangeParts) {
    this.#name = name;
    this.#call = call;
    this.#stream = stream;
    this.#parts = parts;
  }

  /** For a method with one request. */
  async answer(request: Buffer): Promise<void> {
    try {
      await this.#run(request, this.#identify());
      this.#end();
    } catch (error) {
      this.#fail(error);
    }
    this.#stream.noteAnswered();
  }

  /** For Telemetry. Commands are taken one at a time, and only while the client reads the answers. */
  async converse(this: Exchange<'Telemetry'>, commands: ServerDuplexStream<Buffer, Buffer>): Promise<void> {
    const { connection, signal } = this.#stream;
    let removeStream: (() => void) | undefined;
    let keptBytes = 0;
    try {
      const client = this.#identify();
      removeStream = client.addStream({
        offer: (command) => !connection.isBackedUp && this.#write(command),
        end: () => this.#end(),
      });
      signal.addEventListener('abort', () => this.#end());
      for await (const command of commands.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
        if (commands.writableEnded || this.#stream.isCutOff) return;
        await this.#run(command, client);
        // The client's settings stay in memory.
        connection.hold(Math.max(0, command.length - keptBytes));
        keptBytes = Math.max(keptBytes, command.length);
      }
      this.#end();
    } catch (error) {
      if (!commands.destroyed) this.#fail(error);
    } finally {
      removeStream?.();
      connection.hold(-keptBytes);
    }
  }

  #identify(): KnownClient {
    const { connection, headers } = this.#stream;
    const { security, clients } = this.#parts;
    if (connection.terms.refusal) throw connection.terms.refusal;
    if (!connection.isOpen) throw new OrderMqError('CLOSED', 'The connection has closed');
    const login = security.accounts && authenticate(security.accounts, headers);
    if (login) security.noteLogin(connection, login);
    return clients.hear(headers.clientId, login?.access ?? FULL_ACCESS, connection);
  }

  async #run(bytes: Buffer, client: KnownClient): Promise<void> {
    const name = this.#name;
    const { connection } = this.#stream;
    this.#stream.noteTakenUp(bytes);
    if (name !== 'SendMessage' && bytes.length > GRPC_LIMITS.requestBytes)
      throw new Refusal(v2.Code.PAYLOAD_TOO_LARGE, `The request is over ${GRPC_LIMITS.requestBytes} bytes`);
    if (connection.isBackedUp && (name === 'ReceiveMessage' || name === 'Telemetry'))
      throw tooMany('The client has yet to read what it was sent');
    const rpc: Rpc<Name> = RPCS[name];
    const reply = await connection.during(bytes.length, () => {
      const request = decodeRequest(name, bytes);
      rpc.rights(client.access, request);
      return rpc.run(request, this.#callOf(client));
    });
    for (const response of Array.isArray(reply) ? reply : [reply]) this.#write(response);
  }

  #callOf(client: KnownClient): Call {
    const stream = this.#stream;
    const deadlineMs = Number(this.#call.getDeadline());
    const timeLeftMs = (): number => Math.max(0, deadlineMs - Date.now());
    return {
      node: this.#parts.node,
      access: client.access,
      client,
      language: stream.headers.language,
      get signal() {
        return stream.signal;
      },
      get timeLeftMs() {
        return timeLeftMs();
      },
      atShard(shard, name, request, body) {
        const timeoutMs = Number.isFinite(deadlineMs) ? timeLeftMs() : undefined;
        return client.caller.atShard(shard, name, request, body, { signal: stream.signal, timeoutMs });
      },
    };
  }

  #write(response: GrpcResponse<Name>): boolean {
    if (!this.#isWritable) return false;
    const bytes = encodeResponse(this.#name, response);
    this.#call.write(bytes, this.#stream.owe(bytes.length));
    return true;
  }

  #end(): void {
    if (this.#isWritable) this.#call.end();
  }

  get #isWritable(): boolean {
    return !this.#call.writableEnded && !this.#call.destroyed;
  }

  #fail(error: unknown): void {
    this.#report(error);
    try {
      // Every kind of response has a status.
      this.#write({ status: statusOf(error) } as GrpcResponse<Name>);
      this.#end();
    } catch {
      const details = error instanceof OrderMqError ? error.message : 'The broker failed; its log says why';
      const unknown = {
        code: GrpcStatus.UNKNOWN,
        details: `The outcome is unknown. ${details}`,
      };
      if (this.#isWritable) this.#call.emit('error', unknown);
    }
  }

  #report(error: unknown): void {
    const { logger } = this.#parts.node;
    const { connection } = this.#stream;
    const label = { client: formatAddress(connection.address), method: this.#name };
    if (hasCode(error, 'ACCESS_DENIED') && !connection.hasReportedDenial) {
      connection.hasReportedDenial = true;
      logger.warn(label, `Denied a request. ${error.message}`);
    } else {
      logger[error instanceof OrderMqError ? 'debug' : 'error']({ err: error, ...label }, 'A request failed');
    }
  }
}
