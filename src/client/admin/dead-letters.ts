// A list of dead letters says where it ends on each shard, so that a purge or a redrive can stop there.
import { OrderMqError, quote } from '../../model/errors.ts';
import { checkGroupName } from '../../model/names.ts';
import type { ResponseOf } from '../../server/service/operations.ts';
import type { Shard } from '../transport/route.ts';
import { type AdminOperation, requireOrderMq, unless, wherePresent } from './admin-operation.ts';
import { reviveMessage } from './lanes.ts';
import { byAge, sum } from './merge.ts';
import type { DeadLetterList, DrainDeadLettersOptions } from './options.ts';

type Drain = 'redriveDeadLetters' | 'purgeDeadLetters';
type ShardList = ResponseOf<'listDeadLetters'> & { shard: Shard };
type End = NonNullable<ShardList['end']>;

const NO_ENDS = 'none';

export async function listDeadLetters(
  operation: AdminOperation,
  group: string,
  limit: number,
): Promise<DeadLetterList> {
  const lists = await listOnShards(operation, 'listDeadLetters', group, limit);
  const deadLetters = lists
    .flatMap((list) => list.deadLetters)
    .map((letter) => ({ ...letter, ...reviveMessage(letter) }));
  return {
    total: sum(lists, 'total'),
    deadLetters: deadLetters.sort(byAge).slice(0, limit),
    upTo: encodeEnds(lists),
  };
}

/** The bound is fixed before the first step, so letters that die meanwhile stay, even if a step is repeated. */
export async function drainDeadLetters(
  operation: AdminOperation,
  drain: Drain,
  { group, upTo }: DrainDeadLettersOptions,
): Promise<{ count: number }> {
  const shownEnds = upTo === undefined ? undefined : decodeEnds(upTo);
  let count = 0;
  for (const { shard, total, end } of await listOnShards(operation, drain, group, 1)) {
    const before = shownEnds ? offsetOf(shownEnds.get(shard.name), end) : end?.offset;
    const laterCount = Math.max(0, (end?.offset ?? 0) - (before ?? 0));
    count +=
      (await drainShard(operation, shard, drain, { group, before })) ?? Math.max(0, total - laterCount);
  }
  return { count };
}

/** 0 if the shard had no dead letters when they were shown, or their topic has been made again since. */
function offsetOf(shown: End | undefined, current: End | undefined): number {
  return shown && shown.topicId === current?.topicId ? shown.offset : 0;
}

/** Resolves to how many it took, or to nothing if a step's count may have been lost with its reply. */
async function drainShard(
  operation: AdminOperation,
  shard: Shard,
  drain: Drain,
  { group, before }: { group: string; before: number | undefined },
): Promise<number | undefined> {
  let count = 0;
  let isCountWhole = true;
  for (let done = false; !done;) {
    const step = operation.renewed();
    const answer = await unless('GROUP_NOT_FOUND', step.call(shard, drain, { group, before }));
    if (!answer) break;
    count += answer.count;
    isCountWhole &&= !step.hasRepeated;
    ({ before, done } = answer);
  }
  return isCountWhole ? count : undefined;
}

/** Leaves out the shards that do not know the group, and fails if none does. */
async function listOnShards(
  operation: AdminOperation,
  method: string,
  group: string,
  limit: number,
): Promise<ShardList[]> {
  checkGroupName(group);
  const shards = await operation.shards();
  requireOrderMq(shards, method);
  const ask = async (shard: Shard): Promise<ShardList> => ({
    ...(await operation.call(shard, 'listDeadLetters', { group, limit })),
    shard,
  });
  return wherePresent(shards.map(ask), 'GROUP_NOT_FOUND');
}

function encodeEnds(lists: ShardList[]): string {
  const ends = lists.flatMap(({ shard, end }) => (end ? `${shard.name}.${end.topicId}.${end.offset}` : []));
  return ends.join() || NO_ENDS;
}

function decodeEnds(upTo: unknown): Map<string, End> {
  const parts = upTo === NO_ENDS ? [] : String(upTo).split(',');
  return new Map(
    parts.map((part) => {
      const [, shard, topicId, offset] = /^([\w-]+)\.(\d{1,15})\.(\d{1,15})$/.exec(part) ?? [];
      if (shard !== undefined) return [shard, { topicId: Number(topicId), offset: Number(offset) }];
      const problem = `upTo must be what listDeadLetters gave, not ${quote(String(upTo))}`;
      throw new OrderMqError('INVALID_ARGUMENT', problem);
    }),
  );
}
