// The one way in, for every protocol: first the rights, then the work, and no answer before the log has it.
import { hasCode, OrderMqError } from '../../model/errors.ts';
import { MIB } from '../../model/limits.ts';
import type { RequestContext } from './context.ts';

/** While this much is waiting for the disk, a client that adds to it is not heard. */
const BACKLOG_BYTES_MAX = 16 * MIB;

/** A front end's request, from its bytes to its reply. */
export interface Operation<Context extends RequestContext, Reply> {
  /** Throws unless `context.access` may make it. */
  readonly rights: (context: Context) => void;
  /** Starts at once, so work that never awaits keeps the order in which a client's requests came. */
  readonly run: (context: Context) => Reply | Promise<Reply>;
}

/** How a front end answers one request. */
export interface Responder<Reply> {
  /** What the broker's log says of the request, should it fail. */
  readonly label: object;
  /** For work that did not end at once. */
  during(work: Promise<Reply>): Promise<Reply>;
  refusalOf(error: OrderMqError): Reply;
  /** The reply is ready, and may have to wait. One of the next two follows. */
  hold(reply: Reply): void;
  send(reply: Reply): void;
  /** What the request changed may or may not be on disk. A refusal would say that it is not. */
  abandon(): void;
}

/** If it returns a promise, the client's next request must wait for that. */
export function run<Context extends RequestContext, Reply>(
  context: Context,
  operation: Operation<Context, Reply>,
  responder: Responder<Reply>,
): Promise<void> | undefined {
  const log = context.node.shard?.log;
  const positionBefore = log?.nextPosition;
  void answer(context, operation, responder);
  return log && log.nextPosition !== positionBefore && log.backlogBytes > BACKLOG_BYTES_MAX
    ? log.durable()
    : undefined;
}

async function answer<Context extends RequestContext, Reply>(
  context: Context,
  operation: Operation<Context, Reply>,
  responder: Responder<Reply>,
): Promise<void> {
  let reply: Reply;
  try {
    operation.rights(context);
    const outcome = operation.run(context);
    reply = outcome instanceof Promise ? await responder.during(outcome) : outcome;
  } catch (error) {
    context.isAnswerDurable = false;
    reply = responder.refusalOf(forClient(error, context, responder.label));
  }
  responder.hold(reply);
  try {
    const clearance =
      context.usedShard && context.node.clearToReply(context.usedShard, context.isAnswerDurable);
    if (clearance) await clearance;
    responder.send(reply);
  } catch (error) {
    if (hasCode(error, 'LIMIT_EXCEEDED')) responder.send(responder.refusalOf(error));
    else responder.abandon();
  }
}

function forClient(error: unknown, { node, client }: RequestContext, label: object): OrderMqError {
  const isExpected = error instanceof OrderMqError && error.code !== 'DATA_DAMAGED';
  node.logger[isExpected ? 'debug' : 'error'](
    { err: error, ...label, client: client.address },
    'A request failed',
  );
  // This broker is about to stop, and the next may well serve the request.
  if (hasCode(error, 'STORAGE_FAILED')) return new OrderMqError('UNAVAILABLE', error.message);
  if (error instanceof OrderMqError) return error;
  return new OrderMqError('BROKER_ERROR', 'The broker failed to handle the request; its log says why');
}
