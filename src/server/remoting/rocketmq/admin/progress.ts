// Where groups stand, and moving them, as RocketMQ's tools see it.
import type { Subscription } from '../../../../core/groups/subscription.ts';
import type { MessageQueue } from '../../../../model/descriptions.ts';
import { OrderMqError } from '../../../../model/errors.ts';
import { deadLetterTopicOf } from '../../../../model/names.ts';
import { RequestCode } from '../../../../protocol/remoting/codes.ts';
import { encodeDialect } from '../../../../protocol/remoting/json-dialect.ts';
import { moveGroup } from '../../../service/admin/reset.ts';
import { anyAccount } from '../../../service/rights.ts';
import { yieldToEventLoop } from '../../../shard/job.ts';
import { endOffset, raiseOffsets } from '../../../shard/queue-offsets.ts';
import type { Shard } from '../../../shard/shard.ts';
import type { Exchange, RemotingOperations, Reply } from '../../exchange.ts';
import { both, groupReader, onField, topicReader } from '../rights.ts';
import { queueOf, storedBefore } from './shared.ts';

interface QueueProgress {
  readonly brokerOffset: number;
  readonly consumerOffset: number;
  /** Tools show its lead on `consumerOffset` as the messages in flight. */
  readonly pullOffset: number;
  readonly lastTimestamp: number;
}

interface Progress {
  readonly consumeTps: number;
  readonly offsetTable: ReadonlyMap<MessageQueue, QueueProgress>;
}

export const PROGRESS_OPERATIONS: RemotingOperations = {
  [RequestCode.groupProgress]: {
    rights: groupReader,
    async run(exchange) {
      const { shard, request } = exchange;
      const { groups } = shard.state;
      const name = exchange.text('consumerGroup');
      // A tool asks every shard, and gives up at a refusal. The group's topics may all be on others.
      const group = exchange.node.directory.shards().length > 1 ? groups.find(name) : groups.get(name);
      const { topic, topicList } = request.fields;
      const asked = topicList ? topicList.split(';') : topic ? [topic] : undefined;
      const subscriptions = [...(group?.subscriptions.values() ?? [])].filter(
        (subscription) => asked?.includes(subscription.topicName) ?? !isOfOwnDeadLetters(subscription),
      );
      return { body: encodeDialect(await progressOf(shard, subscriptions)) };
    },
  },

  [RequestCode.allProgress]: {
    rights: anyAccount,
    run: allProgress,
  },

  [RequestCode.resetOffsets]: {
    rights: both(topicReader, onField('group', 'admin', 'group')),
    run: resetOffsets,
  },
};

const isOfOwnDeadLetters = ({ group, topicName }: Subscription): boolean =>
  topicName === deadLetterTopicOf(group);

async function progressOf(shard: Shard, subscriptions: readonly Subscription[]): Promise<Progress> {
  const offsetTable = new Map<MessageQueue, QueueProgress>();
  let consumeTps = 0;
  for (const subscription of subscriptions) {
    const { topic } = subscription;
    if (!topic) continue;
    await raiseOffsets(shard.store.catalog, subscription);
    const { messages, seconds } = shard.throughput.delivered.of(subscription, 'minute');
    consumeTps += messages / seconds;
    const inFlight = inFlightByQueue(shard, subscription);
    for (const queueId of topic.queueIds) {
      const consumerOffset = subscription.floorOf(queueId);
      const brokerOffset = endOffset(shard.store.catalog, topic, queueId);
      offsetTable.set(queueOf(shard, topic.name, queueId), {
        brokerOffset,
        consumerOffset,
        pullOffset: Math.min(brokerOffset, consumerOffset + (inFlight[queueId] ?? 0)),
        lastTimestamp: await storedBefore(shard, topic, queueId, consumerOffset),
      });
    }
  }
  return { consumeTps, offsetTable };
}

/** What members have been given, and have not finished. */
function inFlightByQueue({ state, throughput }: Shard, subscription: Subscription): number[] {
  if (!state.groups.find(subscription.group)?.memberCount) return [];
  if (subscription.ordering === 'queue') {
    return subscription.topic!.queueIds.map((queueId) =>
      Math.max(0, (throughput.pulledUntil(subscription, queueId) ?? 0) - subscription.floorOf(queueId)),
    );
  }
  const counts: number[] = [];
  for (const { lanes } of subscription.members.values())
    for (const { queueId, grant } of lanes)
      counts[queueId] = (counts[queueId] ?? 0) + (grant?.remaining ?? 0);
  return counts;
}

/** Every topic is an ordered one, so the field `isOrder` leaves none out. */
async function allProgress({ shard, access, peer }: Exchange): Promise<Reply> {
  const consumeStatsList: Map<string, Progress[]>[] = [];
  let [totalDiff, totalInflightDiff] = [0, 0];
  for (const { name, subscriptions } of shard.state.groups) {
    if (!access.canSee('group', name)) continue;
    const shown = [...subscriptions.values()].filter((subscription) => !isOfOwnDeadLetters(subscription));
    const progress = await progressOf(shard, shown);
    consumeStatsList.push(new Map([[name, [progress]]]));
    for (const { brokerOffset, pullOffset, consumerOffset } of progress.offsetTable.values()) {
      totalDiff += brokerOffset - consumerOffset;
      totalInflightDiff += pullOffset - consumerOffset;
    }
    await yieldToEventLoop();
  }
  const brokerAddr = peer.brokerAddress;
  return { body: encodeDialect({ brokerAddr, consumeStatsList, totalDiff, totalInflightDiff }) };
}

async function resetOffsets(exchange: Exchange): Promise<Reply> {
  const { shard } = exchange;
  if (exchange.integer('queueId', -1) >= 0) {
    throw new OrderMqError(
      'UNSUPPORTED',
      'ordermq does not reset a single queue, since that could reorder a resized topic',
    );
  }
  const timestamp = exchange.integer('timestamp');
  const topic = exchange.text('topic');
  const { offsets } = await moveGroup(shard, {
    group: exchange.text('group'),
    topic,
    to: timestamp < 0 ? 'last' : timestamp,
    skipUnfinished: exchange.request.fields.isForce === 'true',
  });
  const offsetTable = new Map(offsets.map((offset, queueId) => [queueOf(shard, topic, queueId), offset]));
  return { body: encodeDialect({ offsetTable }) };
}
