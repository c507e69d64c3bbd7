import type { Context } from '../context.ts';
import type { FormerGroupsRecord } from '../records.ts';
import type { Subscription } from './subscription.ts';

/** Over all topics. Beyond it, those of the topics that were deleted first are forgotten. */
const GROUPS_MAX = 10_000;

/**
 * The groups that had a place in a topic when it was deleted. Their stock consumers may still hold its offsets,
 * and would take them for those of a new topic with that name.
 */
export class FormerGroups {
  readonly #context: Context;
  readonly #byTopic = new Map<string, readonly string[]>();
  #count = 0;

  constructor(context: Context) {
    this.#context = context;
  }

  /** For the subscriptions of a topic that is about to be deleted. */
  add(topicName: string, subscriptions: Iterable<Subscription>): void {
    const names = [...subscriptions]
      .filter(({ terms, hasReadOffsets }) => terms.ordering === 'queue' && (terms.holdsLog || hasReadOffsets))
      .map(({ group }) => group);
    if (names.length === 0) return;
    this.#set(topicName, [...new Set([...(this.#byTopic.get(topicName) ?? []), ...names])]);
    for (const oldest of this.#byTopic.keys()) {
      if (this.#count <= GROUPS_MAX || oldest === topicName) break;
      this.#set(oldest, []);
    }
  }

  /** When a stock client first comes to the new topic, its group's offsets count as moved. */
  settle({ group, topicName, topic, moves }: Subscription): void {
    const names = this.#byTopic.get(topicName);
    if (!topic || !names?.includes(group)) return;
    moves.begin(topic.queueIds);
    this.#set(
      topicName,
      names.filter((name) => name !== group),
    );
  }

  apply({ name, groups }: FormerGroupsRecord): void {
    this.#count += groups.length - (this.#byTopic.get(name)?.length ?? 0);
    this.#byTopic.delete(name);
    if (groups.length > 0) this.#byTopic.set(name, groups);
  }

  *snapshot(): Generator<FormerGroupsRecord> {
    for (const [name, groups] of this.#byTopic) yield { type: 'formerGroups', name, groups };
  }

  #set(name: string, groups: string[]): void {
    this.#context.commit({ type: 'formerGroups', name, groups });
  }
}
