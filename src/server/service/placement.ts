// Keys hash over all of a topic's queues, on all of its shards. Only one shard's log can order a change of
// that list against the messages, so these refuse every change that involves two.
import type { TopicOptions, TopicShare } from '../../model/descriptions.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { ownerOf } from '../../model/names.ts';
import type { Exchange } from '../remoting/exchange.ts';

/** Before a topic is created on this shard by request. The directory should be fresh. */
export function checkMayCreate(exchange: Exchange, topic: string, options: TopicOptions = {}): void {
  if (exchange.shard.state.topics.find(topic)) return;
  if (options.autoSplit) checkMayResize(exchange, topic);
  const used = elsewhere(exchange, topic).find(({ isFixed }) => isFixed || options.global);
  if (!used) return;
  const problem = `is in use on the shard ${quote(used.shard)}, and another shard would move its keys`;
  throw new OrderMqError('CONFLICT', `The topic ${quote(topic)} ${problem}`);
}

/** Before a send creates its topic. */
export function checkMayCreateBySend(exchange: Exchange, topic: string): void {
  if (ownerOf(topic) !== undefined) return;
  if (exchange.node.directory.isHome && elsewhere(exchange, topic).length === 0) return;
  const problem = `The topic ${quote(topic)} is not on the shard ${quote(exchange.shard.name)}`;
  throw new OrderMqError('STALE_ROUTE', problem);
}

/** The directory should be fresh. */
export function checkMayResize(exchange: Exchange, topic: string): void {
  if (elsewhere(exchange, topic).length === 0) return;
  throw new OrderMqError('UNSUPPORTED', `${quote(topic)} cannot be resized: it is on several shards`);
}

/** Every shard has its own retry and dead-letter topics. */
function elsewhere({ node }: Exchange, topic: string): TopicShare[] {
  return ownerOf(topic) === undefined ? node.directory.sharesElsewhere(topic) : [];
}
