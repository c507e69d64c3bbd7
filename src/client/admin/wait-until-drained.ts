import { isDeepStrictEqual } from 'node:util';
import { OrderMqError, quote } from '../../model/errors.ts';
import { checkGroupName, checkTopicName } from '../../model/names.ts';
import type { Backlog } from '../../server/service/admin/backlog.ts';
import { pause } from '../transport/waiting.ts';
import { type AdminOperation, unless } from './admin-operation.ts';
import { reviveLane } from './lanes.ts';
import { byUrgency, sum } from './merge.ts';
import type { WaitUntilDrainedOptions } from './options.ts';

const POLL_MS = 20;

export async function waitUntilDrained(
  operation: AdminOperation,
  { group, topic, signal }: WaitUntilDrainedOptions,
  timeoutMs: number,
): Promise<void> {
  checkGroupName(group);
  if (topic !== undefined) checkTopicName(topic);
  const deadlineMs = performance.now() + timeoutMs;
  const shards = await operation.shards();
  const look = async (): Promise<Backlog[]> => {
    const answers = await operation
      .renewed()
      .callWherePresent(shards, 'groupBacklogs', { group }, 'GROUP_NOT_FOUND');
    const backlogs = answers.flatMap((answer) => answer.backlogs);
    const wanted = backlogs.filter((backlog) => topic === undefined || backlog.topic === topic);
    if (wanted.length > 0) return wanted;
    const what = topic === undefined ? 'any topic' : quote(topic);
    throw new OrderMqError('GROUP_NOT_FOUND', `The group ${quote(group)} has never consumed ${what}`);
  };
  const explain = async ({ topic: name }: Backlog): Promise<string> =>
    `In ${quote(name)}${await mostUrgentLane(operation.renewed(), group, name)}`;

  for (;;) {
    const backlogs = await look();
    const parked = backlogs.find((backlog) => backlog.parked > 0);
    if (parked) {
      const problem = `The group ${quote(group)} cannot drain, since a message is parked`;
      throw new OrderMqError('CONFLICT', `${problem}. ${await explain(parked)}`);
    }
    const behind = backlogs.find(({ unfinished }) => unfinished > 0);
    // One look is not one moment: between two topics or shards, a handler may send a message and finish.
    if (!behind && isDeepStrictEqual(backlogs, await look())) return;
    if (performance.now() >= deadlineMs) {
      const problem = `The group ${quote(group)} has not drained in ${timeoutMs} ms`;
      const cause = behind
        ? `Unfinished messages: ${sum(backlogs, 'unfinished')}. ${await explain(behind)}`
        : 'New messages keep coming';
      throw new OrderMqError('TIMEOUT', `${problem}. ${cause}`);
    }
    await pause(POLL_MS, signal);
  }
}

/** The rest of a sentence. An account that may not read the topic learns nothing of its keys. */
async function mostUrgentLane(operation: AdminOperation, group: string, topic: string): Promise<string> {
  const list = async (): Promise<string> => {
    const { shards } = await operation.route(topic);
    const request = { group, topic, limit: 1 };
    const answers = await operation.callWherePresent(shards, 'listKeys', request, 'GROUP_NOT_FOUND');
    const [lane] = answers.flatMap(({ lanes }) => lanes.map(reviveLane)).sort(byUrgency);
    if (!lane) return '';
    const name = lane.key === undefined ? 'a lane' : `the key ${quote(lane.key)}`;
    return `, ${name} is ${lane.state}${lane.lastError === undefined ? '' : `: ${quote(lane.lastError)}`}`;
  };
  return (await unless('ACCESS_DENIED', list())) ?? '';
}
