import type { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import type { GrpcRequest, GrpcResponse, MethodName } from '../../protocol/grpc/methods.ts';
import type { AnswerOf } from '../forwarding/call.ts';
import type { BrokerNode } from '../node/node.ts';
import type { Access } from '../security/access.ts';
import type { Notice } from '../service/context.ts';
import type { OperationName, RequestOf } from '../service/operations.ts';
import type { KnownClient } from './known-clients.ts';

/** One request, from a client whose signature is true. */
export interface Call {
  readonly node: BrokerNode;
  readonly access: Access;
  readonly client: KnownClient;
  /** As its header has it. Node's client says `HTTP`. */
  readonly language: string;
  /** Aborts when the client cancels the call or its deadline passes, and when the broker stops. */
  readonly signal: AbortSignal;
  /** Until the client's deadline. `Infinity` if it has none. */
  readonly timeLeftMs: number;
  /** See `Caller.atShard`. It passes on the call's signal and deadline, which `client.caller.atShard` does not. */
  atShard<Name extends OperationName>(
    shard: string,
    name: Name,
    request: RequestOf<Name>,
    body?: Buffer,
  ): Promise<AnswerOf<Name>>;
}

/** A list is for a method that answers with a stream. */
export type Reply<Name extends MethodName> = GrpcResponse<Name> | GrpcResponse<Name>[];

/** What either function throws becomes the reply's status, through `statusOf`. */
export interface Rpc<Name extends MethodName> {
  /** Throws unless the account may make the request. */
  rights(access: Access, request: GrpcRequest<Name>): void;
  run(request: GrpcRequest<Name>, call: Call): Reply<Name> | Promise<Reply<Name>>;
}

export type Rpcs<Names extends MethodName = MethodName> = { readonly [Name in Names]: Rpc<Name> };

/** What producing or consuming adds to the calls that every client makes. */
export interface ClientHooks {
  /** `call.client.settings` are new. The client gets its own in return once this has resolved. */
  onSettings?(call: Call): Promise<void>;
  onHeartbeat?(request: v2.HeartbeatRequest, call: Call): Promise<void>;
  onTermination?(request: v2.NotifyClientTerminationRequest, call: Call): Promise<void>;
  /** From a shard. Returns whether it was passed on, as `client.push` does. */
  onNotice?(client: KnownClient, notice: Notice, body: Buffer): boolean;
}
