// What the overview puts under "Needs attention".
import type { GroupDescription } from '../../model/descriptions.ts';
import type { Concern } from './views.ts';

/** The most urgent first. Backlogs rank by size alone, so that idle groups with a few messages hide no large one. */
const ORDER: Record<Concern['code'], number> = {
  PARKED: 0,
  STUCK: 1,
  FAILING: 2,
  ABANDONED: 3,
  FAR_BEHIND: 3,
};

/** By urgency, and then by size. */
export function listConcerns(groups: readonly GroupDescription[]): Concern[] {
  return groups
    .flatMap((group) => [...concernsOf(group)])
    .sort((a, b) => ORDER[a.code] - ORDER[b.code] || sizeOf(b) - sizeOf(a));
}

function* concernsOf({ name: group, members, topics }: GroupDescription): Generator<Concern> {
  for (const { topic, lanes, lag, abandoned, farBehind, longestStuckMs = 0 } of topics) {
    if (lanes.parked > 0) yield { code: 'PARKED', group, topic, lanes: lanes.parked };
    if (lanes.stuck > 0) yield { code: 'STUCK', group, topic, lanes: lanes.stuck, forMs: longestStuckMs };
    if (lanes.failing > 0) yield { code: 'FAILING', group, topic, lanes: lanes.failing };
    if (abandoned) yield { code: 'ABANDONED', group, topic, lag, forMs: abandoned.forMs };
    if (abandoned || !farBehind) continue;
    const consumers = members.filter((member) => member.topics.includes(topic));
    yield { code: 'FAR_BEHIND', group, topic, lag, members: consumers.length };
  }
}

function sizeOf(concern: Concern): number {
  return 'lanes' in concern ? concern.lanes : concern.lag;
}
