import type { Address } from '../../model/address.ts';
import type { Access } from '../security/access.ts';
import type { Notice } from '../service/context.ts';
import type { WithBody } from '../service/definition.ts';
import type { OperationName, ResponseOf } from '../service/operations.ts';

/** A client, as the front end that it is connected to knows it. */
export interface CallerIdentity {
  readonly address: Address;
  /** This broker's address as the client should use it. */
  readonly brokerAddress: Address;
  readonly access: Access;
  /** From `client.notify` at a shard. Returns whether it was passed on. */
  readonly onNotice: (notice: Notice, body: Buffer) => boolean;
}

export interface CallOptions {
  /**
   * A call that has not left yet fails with `ABORTED`. One that has is told, through `context.signal`, and still
   * settles with its true outcome: so the front end can give back what a receive was granted too late.
   */
  readonly signal?: AbortSignal | undefined;
  /** What is left of the client's deadline. The call waits no longer than this for the shard to have a leader. */
  readonly timeoutMs?: number | undefined;
}

export interface Answer<Response = unknown> {
  readonly response: Response;
  readonly body?: Buffer | undefined;
}

type JsonOf<Result> = Result extends WithBody<infer Response> ? Response : Result;
export type AnswerOf<Name extends OperationName> = Answer<JsonOf<ResponseOf<Name>>>;

export interface Call extends CallOptions {
  readonly name: OperationName;
  readonly request: unknown;
  readonly body: Buffer | undefined;
  resolve(answer: Answer): void;
  reject(error: Error): void;
}
