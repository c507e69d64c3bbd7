// Everything but the time of a sync is read from the local shard when Prometheus asks, so messages pay nothing.
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { Subscription } from '../../core/subscription.ts';
import type { Disk } from '../../store/disk.ts';
import type { BrokerNode } from '../node/node.ts';
import { describeSubscription, shownSubscriptions } from '../requests/groups.ts';
import { describeQueues } from '../requests/topics.ts';
import type { Access } from '../security/access.ts';
import { breathe } from '../shard/job.ts';
import type { Shard } from '../shard/shard.ts';

/** A name that ends in `_total` is a counter, and any other a gauge. */
const HELP = {
  leader: 'Whether this node leads its shard, and takes requests for it.',
  log_bytes: 'The size of the log and its indexes.',
  disk_free_bytes: 'Free space on the disk of the data folder.',
  disk_size_bytes: 'The size of the disk of the data folder.',
  disk_full: 'Whether sends are refused for lack of space.',
  process_resident_memory_bytes: 'The memory of the process.',
  topic_messages_total: 'Messages stored.',
  topic_retained_messages: 'Messages that retention has not deleted.',
  topic_delayed_messages: 'Delayed messages that are not due yet.',
  topic_queues: 'The queues that producers choose from.',
  group_members: 'Running consumers.',
  group_dead_letters: 'Dead letters that wait to be redriven or purged.',
  group_lag_messages: 'Messages that are not finished.',
  group_oldest_unfinished_seconds: 'The age of the oldest message that is not finished, or 0.',
  group_unfinished_lanes: 'Lanes with a message that is not finished.',
  group_failing_lanes: 'Lanes whose head has failed, and will be tried again.',
  group_parked_lanes: 'Lanes that wait for an operator.',
  group_lane_limit_reached: 'Whether the group is at maxLanes, and opens no more lanes.',
  group_filtered_messages_total: 'Messages that the tag expression left out.',
  group_skipped_messages_total: 'Messages that an operator skipped.',
  group_dead_lettered_messages_total: 'Messages that were moved to the dead letters.',
  group_expired_messages_total: 'Messages that retention deleted before they were finished.',
};

type Labels = { shard?: string; topic?: string; group?: string };
type Values = Partial<Record<keyof typeof HELP, number>>;
type Reading = [Labels, Values];

const SYNC_BUCKETS_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];

export const METRICS_TYPE: string = Registry.PROMETHEUS_CONTENT_TYPE;

export class Metrics {
  readonly #syncSeconds = new Histogram({
    name: 'ordermq_fsync_seconds',
    help: 'How long each sync in the data folder took.',
    buckets: SYNC_BUCKETS_SECONDS,
    registers: [],
  });
  readonly #shardName: string;

  constructor(shardName: string) {
    this.#shardName = shardName;
  }

  /** The same disk, with its syncs timed. */
  timed(disk: Disk): Disk {
    const open: Disk['open'] = async (path, mode) => {
      const file = await disk.open(path, mode);
      if (mode !== 'write-through') return { ...file, sync: () => this.#timeSync(file.sync()) };
      return { ...file, write: (bytes, fileOffset) => this.#timeSync(file.write(bytes, fileOffset)) };
    };
    return { ...disk, open };
  }

  async #timeSync(sync: Promise<void>): Promise<void> {
    const startedAtMs = performance.now();
    try {
      await sync;
    } finally {
      this.#syncSeconds.observe((performance.now() - startedAtMs) / 1000);
    }
  }

  /** `node` is absent while the broker starts or stops. Topics and groups that `access` cannot see are left out. */
  async render(node: BrokerNode | undefined, access: Access): Promise<string> {
    // A registry for each scrape, so that deleted topics and groups leave no series behind.
    const registry = new Registry();
    registry.registerMetric(this.#syncSeconds);
    record(registry, [{}, { process_resident_memory_bytes: process.memoryUsage.rss() }]);
    record(registry, [{ shard: this.#shardName }, { leader: Number(isLeading(node)) }]);
    if (node?.shard) for await (const reading of readShard(node.shard, access)) record(registry, reading);
    return registry.metrics();
  }
}

/** A leader that has lost its quorum still has its shard, and refuses to serve it. */
function isLeading(node: BrokerNode | undefined): boolean {
  try {
    return node?.servingShard() !== undefined;
  } catch {
    return false;
  }
}

function record(registry: Registry, [labels, values]: Reading): void {
  for (const [shortName, value] of Object.entries(values)) {
    const name = `ordermq_${shortName}`;
    const help = HELP[shortName as keyof Values];
    const Metric = name.endsWith('_total') ? Counter : Gauge;
    const metric =
      (registry.getSingleMetric(name) as Counter | Gauge | undefined) ??
      new Metric({ name, help, labelNames: Object.keys(labels), registers: [registry] });
    metric.inc(labels, value);
  }
}

async function* readShard(shard: Shard, access: Access): AsyncGenerator<Reading> {
  const { state, store, space } = shard;
  const { freeBytes, totalBytes } = await store.folder.disk.space(store.folder.path);
  yield [{}, { disk_free_bytes: freeBytes, disk_size_bytes: totalBytes }];
  yield [{}, { log_bytes: store.sizeBytes, disk_full: Number(space.isFull) }];

  for (const topic of state.topics) {
    if (!access.canSee('topic', topic.name)) continue;
    const queues = describeQueues(shard, topic);
    const values = {
      topic_messages_total: queues.reduce((sum, queue) => sum + queue.maxOffset, 0),
      topic_retained_messages: queues.reduce((sum, queue) => sum + queue.maxOffset - queue.minOffset, 0),
      topic_delayed_messages: state.timers.countFor(topic.id),
      topic_queues: topic.queueCount,
    };
    yield [{ topic: topic.name }, values];
  }

  for (const group of state.groups) {
    const { name, memberCount } = group;
    if (!access.canSee('group', name)) continue;
    yield [
      { group: name },
      { group_members: memberCount, group_dead_letters: state.deadLetters.countOf(name) },
    ];
    for (const subscription of shownSubscriptions(group)) {
      yield [{ group: name, topic: subscription.topicName }, await readSubscription(shard, subscription)];
      await breathe();
    }
  }
}

async function readSubscription(shard: Shard, subscription: Subscription): Promise<Values> {
  const { lag, lanes, ...tally } = await describeSubscription(shard, subscription);
  return {
    group_lag_messages: lag,
    group_oldest_unfinished_seconds: lag > 0 ? (await oldestAgeMs(shard, subscription)) / 1000 : 0,
    group_unfinished_lanes: lanes.unfinished,
    group_failing_lanes: lanes.failing,
    group_parked_lanes: lanes.parked,
    group_lane_limit_reached: Number(lanes.limitReached),
    group_filtered_messages_total: tally.filtered,
    group_skipped_messages_total: tally.skipped,
    group_dead_lettered_messages_total: tally.deadLettered,
    group_expired_messages_total: tally.expired,
  };
}

/** Describing the subscription has raised its offsets to the first message that a lane still needs. */
async function oldestAgeMs({ store, clock }: Shard, { topic, floorOf }: Subscription): Promise<number> {
  let ageMs = 0;
  for (const queueId of topic?.queueIds ?? []) {
    const [first] = await store.catalog.scanQueue(topic!.id, queueId, floorOf(queueId), 1);
    if (first) ageMs = Math.max(ageMs, clock.wallMs() - first.storedAtMs);
  }
  return ageMs;
}
