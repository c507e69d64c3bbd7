import type { Subscription } from '../../../core/groups/subscription.ts';
import type { StuckMessage, SubscriptionDescription } from '../../../model/descriptions.ts';
import { positionId } from '../../../protocol/message/message-record.ts';
import type { Stuck } from '../../shard/ordering/stuck-queues.ts';
import type { Shard } from '../../shard/shard.ts';
import type { RequestContext } from '../context.ts';

/** Naming a message reads it, and its key and id take room in the answer. */
const NAMED_MAX = 20;

/** How long each stuck lane or queue has been so. */
export async function stuckTimesOf(shard: Shard, subscription: Subscription): Promise<number[]> {
  const stuck = [
    ...(await shard.stuckQueues.of(subscription)),
    ...shard.stuckLanes.of(subscription).values(),
  ];
  return stuck.map(({ forMs }) => forMs);
}

/** For a caller that may read the topic. */
export async function nameStuck(
  { client }: RequestContext,
  stuck: Stuck,
): Promise<StuckMessage & { id: string }> {
  const { key, position } = stuck.head;
  return { ...outlineOf(stuck), id: (await stuck.readId()) ?? positionId(client.storeHost, position), key };
}

/** The right to read a group shows its offsets, and not its topics' keys and ids. */
export async function withStuckQueues(
  context: RequestContext,
  subscription: Subscription,
  description: SubscriptionDescription,
): Promise<SubscriptionDescription> {
  const namedMax = context.access.isAllowed('read', 'topic', subscription.topicName) ? NAMED_MAX : 0;
  const byQueue = new Map<number, StuckMessage>();
  for (const stuck of await context.shard.stuckQueues.of(subscription))
    byQueue.set(
      stuck.head.queueId,
      byQueue.size < namedMax ? await nameStuck(context, stuck) : outlineOf(stuck),
    );
  const queues = description.queues.map((queue) => ({ ...queue, stuck: byQueue.get(queue.queueId) }));
  return { ...description, queues };
}

function outlineOf({ head: { offset }, forMs, mayBeLonger }: Stuck): StuckMessage {
  return { offset, forMs, mayBeLonger };
}
