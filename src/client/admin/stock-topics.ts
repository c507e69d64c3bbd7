// Topics on a real RocketMQ, through the requests that mqadmin uses.
import type { TopicSummary } from '../../model/descriptions.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { isStockName, TEMPLATE_TOPIC } from '../../model/names.ts';
import { Permission, RequestCode } from '../../protocol/remoting/codes.ts';
import { decodeDialect } from '../../protocol/remoting/json-dialect.ts';
import type { Route, Shard } from '../transport/route.ts';
import { type AdminOperation, unless } from './admin-operation.ts';
import { sum } from './merge.ts';

const DEFAULT_QUEUES = 4;
const ORDER_NAMESPACE = 'ORDER_TOPIC_CONFIG';

export function checkStockName(topic: string): void {
  if (isStockName(topic)) return;
  const problem = `RocketMQ refuses the name ${quote(topic)}: it allows ASCII letters, digits, %, |, _ and -`;
  throw new OrderMqError('INVALID_ARGUMENT', problem);
}

export async function createStockTopic(
  operation: AdminOperation,
  shard: Shard,
  topic: string,
  { queues = DEFAULT_QUEUES, isOrdered }: { queues: number | undefined; isOrdered: boolean },
): Promise<void> {
  const fields = {
    topic,
    defaultTopic: TEMPLATE_TOPIC,
    readQueueNums: queues,
    writeQueueNums: queues,
    perm: Permission.read | Permission.write,
    topicFilterType: 'SINGLE_TAG',
    topicSysFlag: 0,
    order: isOrdered,
  };
  await operation.request(shard, { code: RequestCode.updateTopic, fields });
}

export async function writeOrderTopicConf(
  operation: AdminOperation,
  topic: string,
  route: Route,
): Promise<void> {
  // In the route's own order, so that no key moves when producers start to use it.
  const counts = new Map(route.writeQueues.map(({ brokerName, queueId }) => [brokerName, queueId + 1]));
  const value = [...counts].map((entry) => entry.join(':')).join(';');
  const fields = { namespace: ORDER_NAMESPACE, key: topic, value };
  await operation.tellEveryNameServer({ code: RequestCode.putSetting, fields });
  if ((await operation.route(topic)).isPinned) return;
  throw new OrderMqError(
    'UNSUPPORTED',
    `${quote(topic)} was created, but its orderTopicConf has no effect until the name servers have orderMessageEnable=true`,
  );
}

export async function deleteStockTopic(
  operation: AdminOperation,
  topic: string,
  shards: readonly Shard[],
): Promise<void> {
  const inBroker = { code: RequestCode.deleteTopicInBroker, fields: { topic } };
  await Promise.all(shards.map((shard) => operation.request(shard, inBroker)));
  await operation.tellEveryNameServer({ code: RequestCode.deleteTopicInNameServer, fields: { topic } });
  const fields = { namespace: ORDER_NAMESPACE, key: topic };
  await operation.tellEveryNameServer({ code: RequestCode.deleteSetting, fields });
}

export async function listStockTopics(operation: AdminOperation): Promise<TopicSummary[]> {
  const { body } = await operation.askNameServer({ code: RequestCode.topicList });
  const { topicList } = decodeDialect(body) as { topicList: string[] };
  const summaries: TopicSummary[] = [];
  for (const name of topicList) {
    const summary = await unless('TOPIC_NOT_FOUND', summarize(operation.renewed(), name));
    if (summary) summaries.push(summary);
  }
  return summaries;
}

async function summarize(operation: AdminOperation, topic: string): Promise<TopicSummary> {
  const { shards, readQueues } = await operation.route(topic);
  const request = { code: RequestCode.topicOffsets, fields: { topic } };
  const answers = await Promise.all(shards.map((shard) => operation.request(shard, request)));
  const ranges = answers.flatMap(({ body }) =>
    Object.values((decodeDialect(body) as OffsetsBody).offsetTable),
  );
  return {
    name: topic,
    queues: readQueues.length,
    global: readQueues.length === 1,
    messages: sum(ranges, 'maxOffset') - sum(ranges, 'minOffset'),
    stored: sum(ranges, 'maxOffset'),
  };
}

interface OffsetsBody {
  offsetTable: Record<string, { minOffset: number; maxOffset: number }>;
}
