import type { Command } from 'commander';
import type { KeyExplanation, LaneOptions, LaneSummary } from '../../index.ts';
import { UsageError } from '../errors.ts';
import type { Session } from '../session.ts';
import { formatStuckTime, quote, shorten } from '../text.ts';
import { parseCount, parseWholeNumber } from '../values.ts';
import type { View } from '../view.ts';

interface LaneFlags {
  group: string;
  queue?: number;
  unordered?: number;
  shard?: string;
}

export function addKeyCommands(program: Command, session: Session): void {
  const keys = program.command('key').description('find out why a key waits, and release it');
  const { output } = session;

  keys
    .command('list <topic>')
    .description('list the parked, stuck, failing and oldest lanes')
    .requiredOption('--group <group>', 'the consumer group')
    .option('--limit <count>', 'the most lanes to show', parseCount, 100)
    .action(async (topic: string, { group, limit }: { group: string; limit: number }) => {
      const lanes = await (await session.admin()).listKeys({ group, topic, limit });
      await output.show(lanes, (view) => drawLanes(view, lanes));
      if (lanes.length === limit) output.note(`There may be more than these ${limit}: raise --limit.`);
    });

  laneCommand(keys, 'explain', 'say where a key stands, and why').action(
    async (topic: string, key: string | undefined, flags: LaneFlags) => {
      const lane = laneOf(topic, key, flags);
      const explanation = await (await session.admin()).explainKey(lane);
      await output.show([explanation], (view) => drawExplanation(view, explanation));
    },
  );

  laneCommand(keys, 'retry', 'try a parked or failing key again now').action(
    async (topic: string, key: string | undefined, flags: LaneFlags) => {
      const lane = laneOf(topic, key, flags);
      const { retried } = await (await session.admin()).retryKey(lane);
      const sentence = retried
        ? 'Trying it again.'
        : 'Nothing to retry: it is neither parked nor backing off.';
      await output.report({ retried }, sentence);
    },
  );

  laneCommand(keys, 'skip', "give up on a key's first unfinished message, and go on with the next")
    .option(
      '--position <position>',
      'skip only if the message is this one, so that a repeat is harmless',
      parseWholeNumber,
    )
    .action(async (topic: string, key: string | undefined, flags: LaneFlags & { position?: number }) => {
      const lane = laneOf(topic, key, flags);
      const admin = await session.admin();
      const status = flags.position === undefined ? await admin.explainKey(lane) : undefined;
      const position = status ? status.head?.position : BigInt(flags.position!);
      if (position === undefined)
        return output.report({ skipped: false }, `Nothing to skip. ${status!.reason}`);
      const { skipped } = await admin.skipKey({ ...lane, position });
      const sentence = skipped
        ? `Skipped the message at position ${position}.`
        : `Nothing to skip: the first unfinished message is not at position ${position}.`;
      await output.report({ skipped, position }, sentence);
    });
}

function laneCommand(parent: Command, name: string, description: string): Command {
  return parent
    .command(`${name} <topic> [key]`)
    .description(description)
    .requiredOption('--group <group>', 'the consumer group')
    .option('--queue <id>', "in place of a key: this queue's messages without one", parseWholeNumber)
    .option(
      '--unordered <position>',
      'in place of a key: a message that is a lane of its own',
      parseWholeNumber,
    )
    .option('--shard <name>', "that queue's or message's shard, if the topic is on several");
}

function laneOf(topic: string, key: string | undefined, flags: LaneFlags): LaneOptions {
  const { group, queue, shard: brokerName } = flags;
  const position = flags.unordered === undefined ? undefined : BigInt(flags.unordered);
  if (brokerName === undefined) return { group, topic, key, queue, unordered: position };
  if ((queue ?? position) === undefined) throw new UsageError('--shard goes with --queue or --unordered');
  return {
    group,
    topic,
    key,
    queue: queue === undefined ? undefined : { brokerName, queueId: queue },
    unordered: position === undefined ? undefined : { brokerName, position },
  };
}

function drawLanes(view: View, lanes: LaneSummary[]): void {
  view.table(
    lanes,
    {
      key: ({ key }) => key,
      queue: queueOf,
      unordered: unorderedOf,
      state: ({ state }) => state,
      since: ({ head }) => head?.storedAt,
      'stuck for': ({ stuck }) => stuck && formatStuckTime(stuck),
      'stuck on': ({ stuck }) => stuck?.id,
      behind: ({ waiting }) => waiting,
      attempts: attemptsOf,
      'last error': ({ lastError }) => lastError && shorten(lastError, 80),
    },
    'Nothing is unfinished.',
  );
}

function drawExplanation(view: View, lane: KeyExplanation): void {
  const { head, stuck } = lane;
  view.text(lane.reason);
  view.facts({
    Key: lane.key,
    Queue: queueOf(lane),
    Unordered: unorderedOf(lane),
    State: lane.state,
    Holder: lane.holder,
    Attempts: head && attemptsOf(lane),
    'Last error': lane.lastError,
    'Next try': lane.nextTryAt,
    'Behind it': head && lane.waiting,
  });
  if (stuck) {
    view.facts({
      'Stuck message': stuck.id,
      'Its key': stuck.key,
      'Its offset': stuck.offset,
      'Stuck for': formatStuckTime(stuck),
    });
  }
  if (!head) return;
  view.facts({
    'Head message': head.id,
    Position: head.position,
    Stored: head.storedAt,
    Tag: head.tag,
    Body: head.preview,
  });
}

/** A stock consumer does not tell its attempts. */
function attemptsOf({ attempts, stuck }: LaneSummary): number | undefined {
  return stuck && attempts === 0 ? undefined : attempts;
}

function unorderedOf({ unordered }: LaneSummary): string | undefined {
  return unordered && `${unordered.position} on ${quote(unordered.brokerName)}`;
}

function queueOf({ queue }: LaneSummary): string | undefined {
  return queue && `${queue.queueId} on ${quote(queue.brokerName)}`;
}
