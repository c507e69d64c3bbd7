import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Catalog } from '../../../store/catalog.ts';
import type { GroupOrdering } from './group-ordering.ts';
import { KeyOrdering } from './key-ordering.ts';
import { QueueOrdering } from './queue-ordering.ts';

const ORDERINGS = { key: KeyOrdering, queue: QueueOrdering };

export function orderingOf(subscription: Subscription, catalog: Catalog): GroupOrdering {
  return new ORDERINGS[subscription.ordering](subscription, catalog);
}
