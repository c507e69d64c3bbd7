import { isDeepStrictEqual } from 'node:util';
import type { Registry } from '../../../jetstream/registry.ts';
import type { TopicShare } from '../../../model/descriptions.ts';
import { Job } from '../../shard/job.ts';
import type { Shard } from '../../shard/shard.ts';
import { shareOf } from '../standalone-node.ts';
import { Key, type LeaderEntry, shareKey } from './cluster-directory.ts';

/** Keeps the registry's entries for a shard equal to what its log says, whoever wrote them last. */
export class Announcer {
  readonly job: Job;
  readonly #shard: Shard;
  readonly #registry: Registry;
  readonly #leader: LeaderEntry;
  #announced = { changeCount: -1, revision: -1 };
  #isKeepingUp = false;

  constructor(shard: Shard, registry: Registry, leader: LeaderEntry) {
    this.#shard = shard;
    this.#registry = registry;
    this.#leader = leader;
    const report = shard.reportFailureOf('Announcing topics');
    this.job = new Job(
      () => this.#run(),
      (error) => {
        this.#isKeepingUp = false;
        report(error);
      },
    );
  }

  /** Lets whoever changed a topic find that in every broker's routes. While the registry fails, nobody waits. */
  afterChanges(): Promise<void> | undefined {
    if (!this.#isKeepingUp || this.#announced.changeCount === this.#shard.state.topics.changeCount)
      return undefined;
    this.job.wake();
    return this.job.idle;
  }

  async #run(): Promise<void> {
    const { name, state, log } = this.#shard;
    const registry = this.#registry;
    const { changeCount } = state.topics;
    const { revision } = registry;
    if (isDeepStrictEqual(this.#announced, { changeCount, revision })) return;

    const wanted = new Map<string, TopicShare | LeaderEntry | undefined>([[Key.leader + name, this.#leader]]);
    for (const topic of state.topics) wanted.set(shareKey(name, topic.name), shareOf(name, topic));
    await Promise.all([log.durable(), registry.refresh()]);
    if ((registry.get<LeaderEntry>(Key.leader + name)?.value.epoch ?? 0) > this.#leader.epoch) return;
    const prefix = `${Key.share}${name}.`;
    for (const [rest] of registry.under(prefix)) wanted.set(prefix + rest, wanted.get(prefix + rest));

    for (const [key, value] of wanted) {
      if (this.job.isStopped) return;
      if (!isDeepStrictEqual(registry.get(key)?.value, value)) await registry.set(key, value);
    }
    if (!registry.get(Key.home)) await registry.replace(Key.home, 0, name);
    this.#announced = { changeCount, revision };
    this.#isKeepingUp = true;
  }
}
