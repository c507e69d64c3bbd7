// Topics on a real RocketMQ, through the requests that mqadmin uses.
import { Permission, RequestCode } from '../../protocol/codes.ts';
import type { TopicSummary } from '../../protocol/descriptions.ts';
import { OrderMqError, quote } from '../../protocol/errors.ts';
import { decodeDialect } from '../../protocol/json-dialect.ts';
import { isStockName, TEMPLATE_TOPIC } from '../../protocol/names.ts';
import type { Route, Shard } from '../transport/route.ts';
import { type Errand, unless } from './errand.ts';
import { sum } from './merge.ts';

const DEFAULT_QUEUES = 4;
const ORDER_NAMESPACE = 'ORDER_TOPIC_CONFIG';

export function checkStockName(topic: string): void {
  if (isStockName(topic)) return;
  const problem = `RocketMQ refuses the name ${quote(topic)}: it allows ASCII letters, digits, %, |, _ and -`;
  throw new OrderMqError('INVALID_ARGUMENT', problem);
}

export async function createStockTopic(
  errand: Errand,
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
  await errand.request(shard, { code: RequestCode.updateTopic, fields });
}

export async function writeOrderTopicConf(errand: Errand, topic: string, route: Route): Promise<void> {
  // In the route's own order, so that no key moves when producers start to use it.
  const counts = new Map(route.writeQueues.map(({ brokerName, queueId }) => [brokerName, queueId + 1]));
  const value = [...counts].map((entry) => entry.join(':')).join(';');
  const fields = { namespace: ORDER_NAMESPACE, key: topic, value };
  await errand.tellEveryNameServer({ code: RequestCode.putSetting, fields });
  if ((await errand.route(topic)).isPinned) return;
  throw new OrderMqError(
    'UNSUPPORTED',
    `${quote(topic)} was created, but its orderTopicConf has no effect until the name servers have orderMessageEnable=true`,
  );
}

export async function deleteStockTopic(
  errand: Errand,
  topic: string,
  shards: readonly Shard[],
): Promise<void> {
  const inBroker = { code: RequestCode.deleteTopicInBroker, fields: { topic } };
  await Promise.all(shards.map((shard) => errand.request(shard, inBroker)));
  await errand.tellEveryNameServer({ code: RequestCode.deleteTopicInNameServer, fields: { topic } });
  const fields = { namespace: ORDER_NAMESPACE, key: topic };
  await errand.tellEveryNameServer({ code: RequestCode.deleteSetting, fields });
}

export async function listStockTopics(errand: Errand): Promise<TopicSummary[]> {
  const { body } = await errand.askNameServer({ code: RequestCode.topicList });
  const { topicList } = decodeDialect(body) as { topicList: string[] };
  const summaries: TopicSummary[] = [];
  for (const name of topicList) {
    const summary = await unless('TOPIC_NOT_FOUND', summarize(errand.renewed(), name));
    if (summary) summaries.push(summary);
  }
  return summaries;
}

async function summarize(errand: Errand, topic: string): Promise<TopicSummary> {
  const { shards, readQueues } = await errand.route(topic);
  const request = { code: RequestCode.topicOffsets, fields: { topic } };
  const answers = await Promise.all(shards.map((shard) => errand.request(shard, request)));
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
