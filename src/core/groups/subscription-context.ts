import type { Context } from '../context.ts';
import type { SubscriptionLog } from './subscription-log.ts';

/** What `Context` is to a shard, for the parts of one subscription. */
export interface SubscriptionContext extends Pick<Context, 'clock' | 'assert'> {
  readonly log: SubscriptionLog;
  /** Something that waits on the subscription may be able to go on. */
  changed(): void;
  /** The group's queue-ordered members should look at members, routes and locks again. */
  rebalanceNeeded(delayMs?: number): void;
}
