// Java's "VIP channel" is a second connection. Heartbeats and pulls stay on the first, and locks and offsets move
// to the second. The broker knows a stock member by its connection, so it must put the two together again.
import type { Link } from '../../core/context.ts';
import type { StockMember } from '../../core/groups/group.ts';
import { parseAddress } from '../../model/address.ts';
import type { RequestContext } from './context.ts';
import { ClientOffset } from './pull/client-offset.ts';
import type { QueueReader } from './pull/queue-reader.ts';

/** By a member's own connection. */
const sideChannels = new WeakMap<Link, Link>();

/**
 * The member whose second connection a request came on. Only a request for locks names the `clientId`, so a
 * consumer that takes none stays unknown. A member has one such connection: a twin must not share its locks.
 */
export function memberBehind(
  context: RequestContext,
  group: string,
  clientId?: string,
): StockMember | undefined {
  const members = membersOf(context, group);
  const known = members.find(({ link }) => sideChannels.get(link) === context.client);
  if (known) return known;
  const named = members.find(({ id, link }) => id === clientId && !sideChannels.get(link)?.isOpen);
  if (named) sideChannels.set(named.link, context.client);
  return named;
}

/**
 * After an unknown consumer has read an offset. It is one of the members on its host, whose pulls would be taken
 * for ones from before a reset for ever. Those take no locks, so they have no order that a mistake could break.
 */
export function noteOffsetRead(context: RequestContext, { group, topic, queueId }: QueueReader): void {
  const { shard, client } = context;
  const subscription = shard.state.groups.findSubscription(group, topic);
  if (!subscription?.topic || subscription.locks.on(queueId)) return;
  for (const { link } of membersOf(context, group)) {
    if (hostOf(link) === hostOf(client)) new ClientOffset(shard, link, subscription, queueId).noteArrived();
  }
}

const hostOf = ({ address }: Link): string => parseAddress(address).host;

function membersOf({ shard }: RequestContext, group: string): StockMember[] {
  return [...(shard.state.groups.find(group)?.stockMembers.values() ?? [])];
}
