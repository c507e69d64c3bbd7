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

type Interest = Pick<Settings, 'group' | 'subscriptions'>;
type SubscriptionTable = Record<string, { subString?: string; expressionType?: string }>;

/** What another member does not share with this one. */
export type Difference = 'topics' | 'filter';

const MARK = /~([\da-f]{8})\.([\da-f]{8})$/;

/** The broker keeps one subscription for a whole group, so only its id can say what a member reads. */
export function markedId(member: string, interest: Interest): string {
  const { topics, filters } = marksOf(interest);
  return `${member}~${topics}.${filters}`;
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
  const own = marksOf(interest);
  const differences = listIn<{ clientId: string }>(body, 'connectionSet').map(({ clientId }) => {
    const [, topics, filters] = MARK.exec(clientId) ?? [];
    if (topics === undefined) return differenceFrom(subscriptionTable, interest);
    if (topics !== own.topics) return 'topics';
    return filters === own.filters ? undefined : 'filter';
  });
  return differences.includes('filter') ? 'filter' : differences.find(Boolean);
}

export function conflictOver(difference: Difference, { group, subscriptions }: Interest): OrderMqError {
  const other =
    difference === 'topics'
      ? `other topics than ${subscriptions.map(({ topic }) => quote(topic)).join(' and ')}`
      : subscriptions
          .map(
            ({ topic, filter }) =>
              `${quote(topic)} with ${filter.type === 'TAG' ? 'other tags' : 'another filter'} than ${quote(filter.expression)}`,
          )
          .join(', or ');
  return new OrderMqError(
    'SUBSCRIPTION_CONFLICT',
    `A member of the group ${quote(group)} reads ${other}, and on a real RocketMQ both would miss messages. Close the one before the other starts, or give each a group of its own`,
  );
}

function differenceFrom(table: SubscriptionTable, { subscriptions }: Interest): Difference | undefined {
  const shared = subscriptions.filter(({ topic }) => Object.hasOwn(table, topic));
  if (shared.some(({ topic, filter }) => !isSame(table[topic]!, filter))) return 'filter';
  const isOurs = (name: string): boolean => shared.some(({ topic }) => topic === name);
  const readsMore = Object.keys(table).some((name) => !isOurs(name) && !isRetryTopic(name));
  const readsFewer = shared.length > 0 && shared.length < subscriptions.length;
  return readsMore || readsFewer ? 'topics' : undefined;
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

/** For one topic, these must stay as released clients make them: from its name and its bare tag expression. */
function marksOf({ subscriptions }: Interest): { topics: string; filters: string } {
  const filters = subscriptions.map(({ filter }) => (filter.type === 'TAG' ? filter.expression : filter.id));
  return {
    topics: digestOf(subscriptions.map(({ topic }) => topic).join('\0')),
    filters: digestOf(filters.join('\0')),
  };
}

function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 8);
}
