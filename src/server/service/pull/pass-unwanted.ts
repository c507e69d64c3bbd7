import type { Subscription } from '../../../core/groups/subscription.ts';
import type { IndexEntry } from '../../../model/log.ts';
import { yieldToEventLoop } from '../../shard/job.ts';
import { judgeFirst } from '../../shard/page-reader.ts';
import type { Shard } from '../../shard/shard.ts';
import type { ClientOffset } from './client-offset.ts';
import type { PullFilter } from './pull-filter.ts';

const PAGE_ENTRIES = 4096;

/**
 * A pull consumer may commit only up to the last message that it was given. What it left out after that would
 * hold a resize gate for ever, so once it has pulled up to the gate's mark, the broker passes those for it.
 */
export async function passUnwanted(
  shard: Shard,
  subscription: Subscription,
  {
    queueId,
    mark,
    pullFilter,
    clientOffset,
  }: { queueId: number; mark: number; pullFilter: PullFilter; clientOffset: ClientOffset | undefined },
): Promise<void> {
  const { topic, terms, generation, floorOf, filter } = subscription;
  const floor = floorOf(queueId);
  if (!terms.holdsLog || terms.ordering !== 'queue' || subscription.locks.on(queueId)) return;
  let offset = floor;
  for (let wanted: IndexEntry | undefined; !wanted && offset < mark; await yieldToEventLoop()) {
    const page = await shard.store.catalog.scanQueue(topic!.id, queueId, offset, PAGE_ENTRIES);
    await judgeFirst(shard.store, page, pullFilter, (entries) => {
      wanted = entries.find(
        (entry) => subscription.isAddressedBy(entry) && pullFilter.judge(entry) !== 'pass',
      );
      offset = Math.min(mark, wanted?.offset ?? (entries.at(-1)?.offset ?? mark) + 1);
    });
  }
  const hasChanged =
    subscription.isDeleted ||
    subscription.generation !== generation ||
    subscription.filter !== filter ||
    floorOf(queueId) !== floor;
  if (offset === floor || hasChanged || shard.isStopped) return;
  subscription.setOffsets([[queueId, offset]]);
  clientOffset?.notePassed();
}
