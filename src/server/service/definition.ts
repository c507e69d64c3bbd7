import type * as z from 'zod';
import type { RequestContext } from './context.ts';
import type { Rights } from './rights.ts';

/** All that the server knows of one of ordermq's own operations. The client takes its types from here. */
export interface Definition<Schema extends z.ZodType = z.ZodType, Response = unknown> {
  /** That of an operator's change is strict: a field that is ignored could make it do more than was asked. */
  readonly schema: Schema;
  readonly rights: Rights;
  run(request: z.output<Schema>, context: RequestContext): Response | Promise<Response>;
}

export function define<Schema extends z.ZodType, Response>(
  definition: Definition<Schema, Response>,
): Definition<Schema, Response> {
  return definition;
}
