// What a group's handlers were given, against what it is owed.
import type { Attempt, Group, History, Stored, Timeline } from '../history.ts';
import { accepts, Debts } from './debts.ts';
import { describe, groupBy, type Violation, violation } from './violation.ts';

export function* checkGroup(
  history: History,
  timeline: Timeline,
  group: Group,
  isGlobal: boolean,
): Generator<Violation> {
  const lanesOf = ({ id, key, queueId, onlyGroup }: Stored): string[] => {
    if (isGlobal) return ['the topic'];
    // A redriven message has no selector to say where it belongs after a resize.
    const lanes = key === undefined && onlyGroup ? [] : [`key ${history.sends.get(id)?.orderedBy}`];
    const isInQueueLane = key === undefined && !history.sends.get(id)?.isUnordered;
    return group.isAlwaysByQueue || isInQueueLane ? [...lanes, `queue ${queueId}`] : lanes;
  };
  const debts = new Debts(history, timeline, group.name);
  const attempts: Attempt[] = [];
  for (const attempt of history.attempts) {
    const { id, position, consumer, tags, startedAt } = attempt;
    if (attempt.group !== group.name || startedAt < timeline.startedAt || startedAt > timeline.endedAt)
      continue;
    const isMixed = startedAt < timeline.mixedUntil;
    const message = (isMixed ? history.timelines : [timeline])
      .map(({ log }) => log.get(position))
      .find((stored) => stored?.id === id);
    if (!message) {
      yield violation('loss', `${consumer} was shown ${describe(attempt)}, and it is not there`);
    } else if ((message.onlyGroup ?? group.name) !== group.name) {
      yield violation('phantom', `${group.name} got ${id}, which is not for it`);
    } else if (!accepts(tags, message)) {
      yield violation(
        'wrong tag',
        `${consumer} asked for ${tags!.join(' or ')}, and got ${id} (${message.tag})`,
      );
    } else if (!isMixed) {
      attempts.push(attempt);
    }
  }

  const attemptsByLane = groupBy(attempts, ({ position }) => lanesOf(timeline.log.get(position)!));
  for (const [lane, messages] of groupBy(debts.messages, lanesOf)) {
    yield* checkLane(`${group.name}, ${lane}`, messages, attemptsByLane.get(lane) ?? [], debts);
  }
  yield* checkDeadLetters(history, timeline, group);
  if (timeline === history.timeline) yield* checkEnd(group, debts);
}

/**
 * A lane may go back at any time, except within a batch. It goes forward only by one message at a time, also in a
 * replay: to the next of the same batch, or past a success.
 */
function* checkLane(
  lane: string,
  messages: readonly Stored[],
  attempts: readonly Attempt[],
  debts: Debts,
): Generator<Violation> {
  const indexes = new Map(messages.map(({ position }, index) => [position, index]));
  const messageOf = ({ position }: Attempt) => messages[indexes.get(position)!]!;
  // A resize gate does not wait for the handler of a message that an operator has skipped.
  const isLeftBehind = (running: Attempt, next: Attempt): boolean =>
    messageOf(running).queueId !== messageOf(next).queueId &&
    debts.isPassed(messageOf(running), next.startedAt);
  // A former holder's success counts even if it is heard of late, when the next holder has failed the repeat.
  const isDone = (attempt: Attempt, at: number): boolean =>
    attempt.succeededAt < at || debts.hasSucceeded(messageOf(attempt), debts.lastResetBefore(at), at);
  const indexOf = ({ position }: Attempt) => indexes.get(position)!;
  /** What the lane's last call had of it. */
  let call: Attempt[] = [];
  for (const attempt of attempts) {
    const previous = call.at(-1);
    const isSameCall = attempt.batch !== undefined && attempt.batch === previous?.batch;
    const { consumer, startedAt } = attempt;
    const starts = `${lane}: ${consumer} started ${describe(attempt)}`;
    if (isSameCall) {
      if (indexOf(attempt) <= indexOf(previous))
        yield violation('consume order', `${starts} behind ${describe(previous)}, in one batch`);
    } else if (previous && previous.heldUntil > startedAt && !isLeftBehind(previous, attempt)) {
      yield violation('two holders', `${starts} while ${previous.consumer} ran ${describe(previous)}`);
    }
    const undone = isSameCall ? undefined : call.find((earlier) => !isDone(earlier, startedAt));
    const due = undone ? indexOf(undone) : previous ? indexOf(previous) + 1 : 0;
    const overtaken = messages
      .slice(due, indexOf(attempt))
      .find(
        (other) =>
          !debts.mayBeLeftOut(other, startedAt) && (previous || !debts.hasSucceeded(other, 0, startedAt)),
      );
    if (overtaken) yield violation('consume order', `${starts} when ${describe(overtaken)} was due`);
    call = isSameCall ? [...call, attempt] : [attempt];
  }
}

function* checkDeadLetters({ attempts }: History, timeline: Timeline, { name }: Group): Generator<Violation> {
  for (const { group, id, at, isForCrash } of timeline.deadLetters) {
    const isFailure = (attempt: Attempt): boolean =>
      attempt.group === group &&
      attempt.id === id &&
      attempt.startedAt < at &&
      attempt.succeededAt === Infinity &&
      attempt.batch === undefined &&
      attempt.waitsUntilMs === undefined;
    if (group !== name || isForCrash || attempts.some(isFailure)) continue;
    yield violation('wrong blame', `${name} dead-lettered ${id}, which had never failed alone`);
  }
}

function* checkEnd(
  { name, expectsNoRepeats, skipped = Infinity }: Group,
  debts: Debts,
): Generator<Violation> {
  const passedOver: Stored[] = [];
  for (const message of debts.messages) {
    const { since, isForgiven } = debts.lastOf(message);
    const isGone = debts.mayBeFiltered(message) || debts.isDeadLettered(message);
    if (!debts.hasSucceeded(message, since) && !isForgiven && !isGone) {
      yield violation(
        'progress',
        `${name} never finished ${describe(message)}${since ? ' after its reset' : ''}`,
      );
    }
    const { length: count } = debts.successesOf(message);
    if (count === 0 && !isGone) passedOver.push(message);
    if (count > 1 && expectsNoRepeats)
      yield violation('repeat', `${name} finished ${describe(message)} ${count} times`);
  }
  if (passedOver.length > skipped) {
    yield violation(
      'uncounted',
      `${name} counts ${skipped} as skipped, and passed over ${passedOver.map(describe).join(', ')}`,
    );
  }
}
