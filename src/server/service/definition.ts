import type * as z from 'zod';
import type { RequestContext } from './context.ts';
import type { Rights } from './rights.ts';

/** All that the server knows of one of ordermq's own operations. The client takes its types from here. */
export interface Definition<Schema extends z.ZodType = z.ZodType, Response = unknown> {
  /** That of an operator's change is strict: a field that is ignored could make it do more than was asked. */
  readonly schema: Schema;
  readonly rights: Rights;
  /** It mostly waits, so it does not count among a client's running requests. It ends early on `context.signal`. */
  readonly isLongPoll?: boolean;
  /** The request's bytes are in `context.bytes`. To answer with bytes too, return a `WithBody`. */
  run(request: z.output<Schema>, context: RequestContext): Response | Promise<Response>;
}

/** An answer in JSON, and bytes beside it, such as messages in the log's layout. */
export class WithBody<Response> {
  readonly response: Response;
  readonly body: Buffer;

  constructor(response: Response, body: Buffer) {
    this.response = response;
    this.body = body;
  }
}

export function define<Schema extends z.ZodType, Response>(
  definition: Definition<Schema, Response>,
): Definition<Schema, Response> {
  return definition;
}
