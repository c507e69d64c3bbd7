import type { Subscription } from '../../../core/groups/subscription.ts';
import type { MessageStore } from '../page-reader.ts';
import type { GroupOrdering } from './group-ordering.ts';
import { KeyOrdering } from './key-ordering.ts';
import { QueueOrdering } from './queue-ordering.ts';

const ORDERINGS = { key: KeyOrdering, queue: QueueOrdering };

export function orderingOf(subscription: Subscription, store: MessageStore): GroupOrdering {
  return new ORDERINGS[subscription.ordering](subscription, store);
}
