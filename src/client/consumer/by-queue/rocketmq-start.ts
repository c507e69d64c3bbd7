// Where a group starts on a real RocketMQ, which leaves that to its clients.
import type { StartPoint } from '../../../model/consuming.ts';
import type { MessageQueue } from '../../../model/descriptions.ts';
import { ALL_TAGS } from '../../../model/tag-filter.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import type { Connection, RequestOptions } from '../../transport/connection.ts';
import { commitOffset, findOffset, listIn, pull } from '../stock-requests.ts';

/**
 * Commits the start point of a group that is new to this broker. Reading offsets cannot tell that it is,
 * since RocketMQ 4 answers 0 where none is committed. Afterwards a queue without an offset is a new queue,
 * and starts at its beginning.
 */
export async function placeNewGroup(
  connection: Connection,
  { group, queues, from }: { group: string; queues: readonly MessageQueue[]; from: StartPoint },
  options: RequestOptions,
): Promise<void> {
  if (from === 'first' || queues[0] === undefined) return;
  // Before the question, so that of two members that start together neither commits past the other's start.
  const starts = await Promise.all(
    queues.map(async (queue) => ({
      queue,
      offset: await startOffset(connection, group, queue, from, options),
    })),
  );
  const request = { code: RequestCode.groupsOfTopic, fields: { topic: queues[0].topic } };
  if (listIn<string>((await connection.request(request, options)).body, 'groupList').includes(group)) return;
  await Promise.all(starts.map((start) => commitOffset(connection, { group, ...start }, options)));
}

async function startOffset(
  connection: Connection,
  group: string,
  queue: MessageQueue,
  from: 'last' | number,
  options: RequestOptions,
): Promise<number> {
  const offset = await findOffset(connection, queue, from, options);
  // The pull also creates the group, without which RocketMQ 5 refuses a commit.
  const request = { group, queue, offset, filter: ALL_TAGS, maxMessages: 1, maxBytes: 1, waitMs: 0 };
  const nearest = (await pull(connection, request, options)).records.at(0);
  // RocketMQ 4 finds the message nearest to a time, which may be the one before it.
  return from !== 'last' && nearest && nearest.storedAtMs < from ? nearest.offset + 1 : offset;
}
