// Producers that say who they are, so that the broker can call them back.
import { checkGroupName, checkTopicName } from '../../model/names.ts';
import type { ConnectedProducer } from '../shard/connected-producers.ts';
import type { RequestContext } from './context.ts';

export type ProducerIdentity = Omit<ConnectedProducer, 'client' | 'access'>;

/** In place of all that this connection said before. An account that may send nothing is no producer. */
export function registerProducer(
  { shard, client, access }: RequestContext,
  identity: ProducerIdentity,
): void {
  const { groups, topics } = identity;
  if (groups.size + topics.size === 0 || !access.isAllowedSomewhere('write', 'topic'))
    return shard.producers.delete(client);
  for (const group of groups) checkGroupName(group);
  for (const topic of topics) checkTopicName(topic);
  shard.producers.set({ ...identity, client, access });
}

export function unregisterProducer(context: RequestContext, group: string): void {
  const known = context.shard.producers.on(context.client);
  if (!known?.groups.has(group)) return;
  const groups = new Set(known.groups);
  groups.delete(group);
  registerProducer(context, { ...known, groups });
}
