// Where a group starts on a real RocketMQ, which leaves that to its clients.
import type { StartPoint } from '../../../model/consuming.ts';
import type { MessageQueue } from '../../../model/descriptions.ts';
import type { MessageRecord } from '../../../model/message.ts';
import { ALL_TAGS } from '../../../model/tag-filter.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import type { Connection, RequestOptions } from '../../transport/connection.ts';
import { commitOffset, findOffset, type GroupQueue, listIn, pull, readOffset } from '../stock-requests.ts';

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
  if (await hasOffsets(connection, group, queues, options)) return;
  await Promise.all(starts.map((start) => commitOffset(connection, { group, ...start }, options)));
}

/** Reads one message. That also creates the group, without which RocketMQ 5 refuses a commit. */
export async function peek(
  connection: Connection,
  place: GroupQueue & { offset: number },
  options: RequestOptions,
): Promise<MessageRecord | undefined> {
  const request = { ...place, filter: ALL_TAGS, maxMessages: 1, maxBytes: 1, waitMs: 0 };
  return (await pull(connection, request, options)).records.at(0);
}

async function hasOffsets(
  connection: Connection,
  group: string,
  queues: readonly MessageQueue[],
  options: RequestOptions,
): Promise<boolean> {
  const { code, body } = await connection.request(
    { code: RequestCode.groupsOfTopic, fields: { topic: queues[0]!.topic } },
    { ...options, accept: [ResponseCode.unsupported] },
  );
  if (code === ResponseCode.success) return listIn<string>(body, 'groupList').includes(group);
  // The proxy lacks that request, but it is of RocketMQ 5, whose offsets do tell.
  const stored = await Promise.all(queues.map((queue) => readOffset(connection, { group, queue }, options)));
  return stored.some(({ offset }) => offset !== undefined);
}

async function startOffset(
  connection: Connection,
  group: string,
  queue: MessageQueue,
  from: 'last' | number,
  options: RequestOptions,
): Promise<number> {
  const offset = await findOffset(connection, queue, from, options);
  const nearest = await peek(connection, { group, queue, offset }, options);
  // RocketMQ 4 finds the message nearest to a time, which may be the one before it.
  return from !== 'last' && nearest && nearest.storedAtMs < from ? nearest.offset + 1 : offset;
}
