import { type Command, Option } from 'commander';
import type { KeyErrorOptions, KeyExplanation, LaneOptions, LaneSummary } from '../../index.ts';
import { UsageError } from '../errors.ts';
import type { Session } from '../session.ts';
import { counted, formatStuckTime, quote, shorten } from '../text.ts';
import { parseCount, parseStartPoint, parseWholeNumber } from '../values.ts';
import type { View } from '../view.ts';

interface LaneFlags {
  group: string;
  queue?: number;
  unordered?: number;
  shard?: string;
}

interface SkipFlags extends LaneFlags {
  position?: number;
  deadLetter?: true;
}

export function addKeyCommands(program: Command, session: Session): void {
  const keys = program.command('key').description('find out why a key waits, and release it');
  const { output } = session;

  keys
    .command('list <topic>')
    .description('list the parked, stuck, failing and oldest lanes')
    .requiredOption('--group <group>', 'the consumer group')
    .option('--limit <count>', 'the most lanes to show', parseCount, 100)
    .option('--error <text>', 'only those whose last error includes this')
    .option('--after <mark>', 'go on from where the last list ended')
    .action(
      async (topic: string, flags: { group: string; limit: number; error?: string; after?: string }) => {
        const { group, limit, error: errorIncludes, after } = flags;
        const lanes = await (await session.admin()).listKeys({ group, topic, errorIncludes, limit, after });
        await output.show(lanes, (view) => drawLanes(view, lanes, errorIncludes ?? after));
        if (lanes.next)
          output.note(
            `There are more, which "key errors" groups by error. For the next: --after ${lanes.next}`,
          );
      },
    );

  keys
    .command('errors <topic>')
    .description('count the parked and failing keys by their last error')
    .requiredOption('--group <group>', 'the consumer group')
    .option('--error <text>', 'only the errors that include this')
    .action(async (topic: string, { group, error: errorIncludes }: { group: string; error?: string }) => {
      const { parked, failing, errors } = await (
        await session.admin()
      ).listKeyErrors({ group, topic, errorIncludes });
      await output.show(errors, (view) =>
        view.table(
          errors,
          {
            parked: (row) => row.parked,
            failing: (row) => row.failing,
            error: ({ error }) => shorten(error, 120),
          },
          `No key is parked or failing${errorIncludes === undefined ? '' : ' with that error'}.`,
        ),
      );
      if (errors.length > 0)
        output.note(`In all, ${counted(parked, 'parked key')} and ${counted(failing, 'failing key')}.`);
    });

  laneCommand(keys, 'explain', 'say where a key stands, and why').action(
    async (topic: string, key: string | undefined, flags: LaneFlags) => {
      const lane = laneOf(topic, key, flags);
      const explanation = await (await session.admin()).explainKey(lane);
      await output.show([explanation], (view) => drawExplanation(view, explanation));
    },
  );

  laneCommand(keys, 'retry', 'try a parked or failing key again now, or all that are parked')
    .addOption(
      new Option('--all', 'in place of a key: every parked one').conflicts(['queue', 'unordered', 'shard']),
    )
    .option('--error <text>', 'with --all: only those whose last error includes this')
    .action(
      async (topic: string, key: string | undefined, flags: LaneFlags & { all?: true; error?: string }) => {
        if (flags.all && key !== undefined) throw new UsageError('Give a key or --all, not both');
        if (flags.all) return retryAll(session, { group: flags.group, topic, errorIncludes: flags.error });
        if (flags.error !== undefined) throw new UsageError('--error goes with --all');
        const lane = laneOf(topic, key, flags);
        const { retried } = await (await session.admin()).retryKey(lane);
        const sentence = retried
          ? 'Trying it again.'
          : 'Nothing to retry: it is neither parked nor backing off.';
        await output.report({ retried }, sentence);
      },
    );

  keys
    .command('replay <topic> <key>')
    .description("give one group a key's messages again, behind those that it has yet to finish")
    .requiredOption('--group <group>', 'the consumer group')
    .requiredOption(
      '--from <point>',
      'first, or a time such as 2030-01-31T09:00 or "15m ago"',
      parseStartPoint,
    )
    .action(
      async (
        topic: string,
        key: string,
        { group, from }: { group: string; from: 'first' | 'last' | Date },
      ) => {
        if (from === 'last') throw new UsageError('--from takes first, or a time');
        const admin = await session.admin();
        const since =
          from === 'first' ? 'every retained message' : `the messages since ${from.toISOString()}`;
        const stakes = `This delivers ${since} of the key ${quote(key)} to ${quote(group)} again.`;
        await session.confirm([stakes], 'Replay them?');
        const { count } = await admin.replayKey({ group, topic, key, from });
        await output.report({ count }, `Replayed ${counted(count, 'message')}.`);
      },
    );

  laneCommand(keys, 'skip', "give up on a key's first unfinished message, and go on with the next")
    .option(
      '--position <position>',
      'skip only if the message is this one, so that a repeat is harmless',
      parseWholeNumber,
    )
    .option('--dead-letter', 'keep the message in the dead letters, to be redriven later')
    .action((topic: string, key: string | undefined, flags: SkipFlags) =>
      skip(session, laneOf(topic, key, flags), flags),
    );
}

async function retryAll(session: Session, options: KeyErrorOptions): Promise<void> {
  const { count } = await (await session.admin()).retryKeys(options);
  const none = `Nothing to retry: no key is parked${options.errorIncludes === undefined ? '' : ' with that error'}.`;
  await session.output.report({ count }, count > 0 ? `Trying ${counted(count, 'key')} again.` : none);
}

async function skip(session: Session, lane: LaneOptions, flags: SkipFlags): Promise<void> {
  const { output } = session;
  const { deadLetter } = flags;
  const admin = await session.admin();
  const status = flags.position === undefined || session.asks ? await admin.explainKey(lane) : undefined;
  const head = status?.head;
  const position = flags.position === undefined ? head?.position : BigInt(flags.position);
  if (position === undefined) return output.report({ skipped: false }, `Nothing to skip. ${status!.reason}`);
  if (head?.position === position && !status!.behind) {
    const fate = deadLetter ? 'It goes to the dead letters.' : 'The group never handles it.';
    const stakes = `This makes ${quote(lane.group)} go on without the message ${quote(head.id)}. ${fate}`;
    await session.confirm(
      [stakes, ...(head.preview ? [`Its body begins: ${shorten(head.preview, 60)}`] : [])],
      'Skip it?',
    );
  }
  // Whatever comes to the front meanwhile was not shown.
  const isUnasked = session.asks && head?.position !== position;
  const { skipped } = isUnasked ? { skipped: false } : await admin.skipKey({ ...lane, position, deadLetter });
  const sentence = skipped
    ? `Skipped the message at position ${position}${deadLetter ? ' into the dead letters' : ''}.`
    : `Nothing to skip: the first unfinished message is not at position ${position}.`;
  await output.report({ skipped, position }, sentence);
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

function drawLanes(view: View, lanes: LaneSummary[], narrowedBy: string | undefined): void {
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
    narrowedBy === undefined ? 'Nothing is unfinished.' : 'No such lane is unfinished.',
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
