// Keys hash over all of a topic's queues, on all of its shards. Only one shard's log can order a change of
// that list against the messages, so these refuse every change that involves two.
import type { TopicOptions, TopicShare } from '../../model/descriptions.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { ownerOf } from '../../model/names.ts';
import { refusal } from '../../model/refusals.ts';
import type { RequestContext } from './context.ts';

/** Before a topic is created on this shard by request. The directory should be fresh. */
export function checkMayCreate(context: RequestContext, topic: string, options: TopicOptions = {}): void {
  if (context.shard.state.topics.find(topic)) return;
  if (options.autoSplit) checkMayResize(context, topic);
  const used = elsewhere(context, topic).find(({ isFixed }) => isFixed || options.global);
  if (!used) return;
  const problem = `is in use on the shard ${quote(used.shard)}, and another shard would move its keys`;
  throw new OrderMqError('CONFLICT', `The topic ${quote(topic)} ${problem}`);
}

/** Before a send creates its topic. */
export function checkMayCreateBySend(context: RequestContext, topic: string): void {
  if (ownerOf(topic) !== undefined) return;
  if (context.node.directory.isHome && elsewhere(context, topic).length === 0) return;
  const problem = `The topic ${quote(topic)} is not on the shard ${quote(context.shard.name)}`;
  throw new OrderMqError('STALE_ROUTE', problem);
}

/** The directory should be fresh. */
export function checkMayResize(context: RequestContext, topic: string): void {
  if (elsewhere(context, topic).length === 0) return;
  throw refusal({ code: 'RESIZE_SHARDED', topic });
}

/** Every shard has its own retry and dead-letter topics. */
export function elsewhere({ node }: RequestContext, topic: string): TopicShare[] {
  return ownerOf(topic) === undefined ? node.directory.sharesElsewhere(topic) : [];
}
