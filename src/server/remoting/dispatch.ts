import { hasCode, OrderMqError } from '../../model/errors.ts';
import { MIB } from '../../model/limits.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import { bytesIn } from '../../protocol/remoting/frame.ts';
import { toRefusal } from '../../protocol/remoting/refusal.ts';
import type { Exchange, Handlers, Reply } from './exchange.ts';
import { asOffsetRefusal } from './rocketmq/offsets.ts';

/** Enough for a held pull on every queue of the largest topics. */
const PENDING_REQUESTS_MAX = 40_000;
/** While this much is waiting for the disk, a client that adds to it is not heard. */
const BACKLOG_BYTES_MAX = 16 * MIB;
const LONG_POLLS: ReadonlySet<number> = new Set([
  RequestCode.pull,
  RequestCode.litePull,
  RequestCode.fetchLanes,
]);

/** Answers one request. If it returns a promise, the client's next request must wait for that. */
export function dispatch(handlers: Handlers, exchange: Exchange): Promise<void> | undefined {
  const log = exchange.node.shard?.log;
  const positionBefore = log?.nextPosition;
  void answer(handlers, exchange);
  return log && log.nextPosition !== positionBefore && log.backlogBytes > BACKLOG_BYTES_MAX
    ? log.durable()
    : undefined;
}

async function answer(handlers: Handlers, exchange: Exchange): Promise<void> {
  const { request, peer, node } = exchange;
  peer.pendingCount++;
  let reply: Reply;
  try {
    const outcome = handle(handlers, exchange);
    reply =
      outcome instanceof Promise
        ? await peer.during(outcome, request, LONG_POLLS.has(request.code))
        : outcome;
  } catch (error) {
    reply = asOffsetRefusal(request, refusalFor(error, exchange));
  }
  const replyBytes = bytesIn(reply.body);
  peer.owe(replyBytes);
  try {
    const clearance = exchange.usedShard && node.clearToReply(exchange.usedShard, !!reply.isDurable);
    if (clearance) await clearance;
    peer.reply(request, reply);
  } catch (error) {
    // What the request changed may or may not be on disk. A refusal would say that it is not.
    if (hasCode(error, 'LIMIT_EXCEEDED')) peer.reply(request, asOffsetRefusal(request, toRefusal(error)));
    else peer.destroy();
  }
  peer.owe(-replyBytes);
  peer.pendingCount--;
}

function handle(handlers: Handlers, exchange: Exchange): Reply | Promise<Reply> {
  const { request, peer } = exchange;
  const handler = handlers[request.code];
  if (!handler)
    throw new OrderMqError('UNSUPPORTED', `ordermq does not support the request code ${request.code}`);
  if (peer.pendingCount > PENDING_REQUESTS_MAX) {
    const problem = `A connection may have at most ${PENDING_REQUESTS_MAX} requests waiting`;
    throw new OrderMqError('LIMIT_EXCEEDED', problem, { retryable: true });
  }
  return handler(exchange);
}

function refusalFor(error: unknown, { request, peer, node }: Exchange): Reply {
  const isExpected = error instanceof OrderMqError && error.code !== 'DATA_DAMAGED';
  node.logger[isExpected ? 'debug' : 'error'](
    { err: error, code: request.code, client: peer.address },
    'A request failed',
  );
  // This broker is about to stop, and the next may well serve the request.
  if (hasCode(error, 'STORAGE_FAILED')) return toRefusal(new OrderMqError('UNAVAILABLE', error.message));
  if (error instanceof OrderMqError) return toRefusal(error);
  return toRefusal(
    new OrderMqError('BROKER_ERROR', 'The broker failed to handle the request; its log says why'),
  );
}
