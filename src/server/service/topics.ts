import type { Topic } from '../../core/topics/topic.ts';
import type { QueueDescription } from '../../model/descriptions.ts';
import { OrderMqError } from '../../model/errors.ts';
import { ownerOf } from '../../model/names.ts';
import type { Handlers } from '../remoting/exchange.ts';
import { measureLoad, type QueueLoad } from '../shard/load.ts';
import { endOffset } from '../shard/progress.ts';
import { describeResize } from '../shard/resize-status.ts';
import type { Shard } from '../shard/shard.ts';
import { calls } from './calls.ts';
import { checkMayCreate, checkMayResize } from './placement.ts';

/** Of a queue that a resize added while the load was being measured. */
const NO_LOAD: QueueLoad = { rate: 0, lag: 0, sampled: 0 };

export const TOPIC_HANDLERS: Handlers = calls({
  async createTopic({ topic, ...options }, exchange) {
    await exchange.node.directory.refresh();
    const { shard } = exchange;
    checkMayCreate(exchange, topic, options);
    shard.state.topics.create(topic, options, shard.settings.defaultQueues);
  },

  async configureTopic({ topic: name, ...options }, exchange) {
    await exchange.node.directory.refresh();
    const topic = exchange.shard.state.topics.get(name);
    if (options.autoSplit) checkMayResize(exchange, name);
    if (options.autoSplit && (topic.record.global || ownerOf(name) !== undefined)) {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        'A global, retry or dead-letter topic has exactly one queue, and cannot be split',
      );
    }
    topic.change(
      Object.fromEntries(Object.entries(options).map(([option, value]) => [option, value ?? undefined])),
    );
  },

  async resizeTopic({ topic: name, queues, force }, exchange) {
    await exchange.node.directory.refresh();
    const { topics, resizer } = exchange.shard.state;
    checkMayResize(exchange, name);
    resizer.resize(topics.get(name), queues, { force });
  },

  deleteTopic: ({ topic }, { shard }) => shard.state.deleteTopic(topic),

  listTopics: (_, { shard, access }) => ({
    topics: [...shard.state.topics]
      .filter(({ name }) => access.canSee('topic', name))
      .map((topic) => ({
        name: topic.name,
        queues: topic.queueCount,
        global: topic.record.global,
        messages: describeQueues(shard, topic).reduce(
          (sum, queue) => sum + queue.maxOffset - queue.minOffset,
          0,
        ),
        stored: describeQueues(shard, topic).reduce((sum, queue) => sum + queue.maxOffset, 0),
      })),
  }),

  async describeTopic({ topic: name }, { shard, access }) {
    const topic = shard.state.topics.get(name);
    const { global, keyProperty, modulo, autoSplit } = topic.record;
    const { queues: loads, load } = await measureLoad(shard, topic, access);
    const queues = describeQueues(shard, topic).map((queue) => ({
      ...queue,
      ...(loads[queue.queueId] ?? NO_LOAD),
    }));
    const isShown = ({ group }: { group: string }): boolean => access.canSee('group', group);
    const resize = describeResize(shard, topic);
    return {
      name,
      global,
      keyProperty,
      modulo,
      autoSplit,
      queues: queues.slice(0, topic.queueCount),
      removedQueues: queues.slice(topic.queueCount),
      groups: [...shard.state.groups.ofTopic(name)].filter(isShown).map(({ group }) => group),
      mixedKeys: topic.hasMixedKeys,
      delayed: shard.state.timers.countFor(topic.id),
      load,
      resize: resize && { ...resize, waitingFor: resize.waitingFor.filter(isShown) },
    };
  },
});

export function describeQueues(shard: Shard, topic: Topic): Omit<QueueDescription, keyof QueueLoad>[] {
  return topic.queueIds.map((queueId) => ({
    topic: topic.name,
    brokerName: shard.name,
    queueId,
    minOffset: topic.minOffset(queueId),
    maxOffset: endOffset(shard, topic, queueId),
  }));
}
