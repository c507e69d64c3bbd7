// A real RocketMQ lets a group's members differ, and has them share each topic's queues all the same. A member
// then leaves queues to one that reads another topic, or filters away what another wanted. So members look.
import { createHash } from 'node:crypto';
import { hasCode, OrderMqError, quote } from '../../../model/errors.ts';
import { filterOf, type MessageFilter } from '../../../model/message-filter.ts';
import { isRetryTopic } from '../../../model/names.ts';
import { RequestCode, ResponseCode } from '../../../protocol/remoting/codes.ts';
import { decodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import type { Connection, RequestOptions } from '../../transport/connection.ts';
import type { Settings } from '../options.ts';
import { listIn } from '../stock-requests.ts';

type Interest = Pick<Settings, 'group' | 'topic' | 'filter'>;
type SubscriptionTable = Record<string, { subString?: string; expressionType?: string }>;

/** What another member does not share with this one. */
export type Difference = 'topics' | 'filter';

const MARK = /~([\da-f]{8})\.([\da-f]{8})$/;

/** The broker keeps one subscription for a whole group, so only its id can say what a member reads. */
export function markedId(member: string, { topic, filter }: Interest): string {
  return `${member}~${digestOf(topic)}.${markOf(filter)}`;
}

/** Stock members are judged by the group's subscription, whose topics each heartbeat replaces. */
export async function findDifference(
  connection: Connection,
  interest: Interest,
  options: RequestOptions,
): Promise<Difference | undefined> {
  const { code, body } = await connection.request(
    { code: RequestCode.groupConnections, fields: { consumerGroup: interest.group } },
    { ...options, accept: [ResponseCode.consumerOffline] },
  );
  if (code === ResponseCode.consumerOffline) return undefined;
  const { subscriptionTable = {} } = decodeDialect(body) as { subscriptionTable?: SubscriptionTable };
  const differences = listIn<{ clientId: string }>(body, 'connectionSet').map(({ clientId }) => {
    const [, topic, filter] = MARK.exec(clientId) ?? [];
    if (topic === undefined) return differenceFrom(subscriptionTable, interest);
    if (topic !== digestOf(interest.topic)) return 'topics';
    return filter === markOf(interest.filter) ? undefined : 'filter';
  });
  return differences.includes('filter') ? 'filter' : differences.find(Boolean);
}

export function conflictOver(difference: Difference, { group, topic, filter }: Interest): OrderMqError {
  const other =
    difference === 'topics'
      ? `other topics than ${quote(topic)}`
      : `${quote(topic)} with ${filter.type === 'TAG' ? 'other tags' : 'another filter'} than ${quote(filter.expression)}`;
  return new OrderMqError(
    'SUBSCRIPTION_CONFLICT',
    `A member of the group ${quote(group)} reads ${other}, and on a real RocketMQ both would miss messages. Close the one before the other starts, or give each a group of its own`,
  );
}

function differenceFrom(table: SubscriptionTable, { topic, filter }: Interest): Difference | undefined {
  if (Object.hasOwn(table, topic) && !isSame(table[topic]!, filter)) return 'filter';
  return Object.keys(table).some((name) => name !== topic && !isRetryTopic(name)) ? 'topics' : undefined;
}

function isSame(
  { subString = '*', expressionType = 'TAG' }: SubscriptionTable[string],
  own: MessageFilter,
): boolean {
  if (expressionType !== own.type) return false;
  try {
    return filterOf(own.type === 'TAG' ? { tags: subString } : { filter: subString }).id === own.id;
  } catch (error) {
    // RocketMQ takes some expressions that we refuse.
    if (hasCode(error, 'INVALID_ARGUMENT')) return false;
    throw error;
  }
}

/** Released clients mark their ids with the bare tag expression. */
function markOf({ type, expression, id }: MessageFilter): string {
  return digestOf(type === 'TAG' ? expression : id);
}

function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 8);
}
