// What clients saw and what the log holds, and the rules that the two must obey. It knows nothing of how the
// broker works, and judges simulated runs and real processes alike.

export interface Violation {
  readonly rule:
    | 'loss'
    | 'duplicate'
    | 'phantom'
    | 'send order'
    | 'send failure'
    | 'consume order'
    | 'two holders'
    | 'repeat'
    | 'progress';
  readonly detail: string;
}

export interface Outgoing {
  /** Unique, and carried in the body. */
  readonly id: string;
  readonly producer: string;
  /** What it is ordered by: its key, or its selector's argument. */
  readonly orderedBy: string;
  readonly isDelayed?: boolean;
}

export interface Stored {
  readonly id: string;
  readonly position: number;
  readonly queueId: number;
  readonly offset: number;
  readonly key?: string | undefined;
  readonly tag?: string | undefined;
  /** A redriven dead letter, which is a second copy on purpose. */
  readonly onlyGroup?: string | undefined;
}

export interface Group {
  readonly name: string;
  readonly tag?: string | undefined;
  /** It never orders by key, so whole queues are lanes too. */
  readonly isAlwaysByQueue?: boolean;
  /** Nothing happened that lets a message succeed twice. */
  readonly expectsNoRepeats?: boolean;
}

export interface Reset {
  readonly group: string;
  readonly at: number;
  /** By queue: everything from here on is owed again. */
  readonly offsets: readonly number[];
  /** The operator chose to pass over unfinished messages. */
  readonly mayGoForward: boolean;
}

// Every `at` is a step of `History.now`.
interface Send extends Outgoing {
  readonly calledAt: number;
  settledAt: number;
  /** `abandoned`: its producer was killed first. Otherwise an error code. */
  outcome: 'pending' | 'abandoned' | 'acknowledged' | (string & {});
  position?: number;
}

interface Attempt {
  readonly group: string;
  readonly consumer: string;
  readonly id: string;
  readonly position: number;
  readonly startedAt: number;
  /** It ended, or was told that its lease had run out, or its process stopped running. */
  heldUntil: number;
  succeededAt: number;
}

/** The history of one topic. */
export class History {
  readonly sends = new Map<string, Send>();
  readonly attempts: Attempt[] = [];
  /** By position. */
  readonly log = new Map<number, Stored>();
  readonly resets: Reset[] = [];
  /** By group and message id: when it was first skipped or dead-lettered. */
  readonly #passedAt = new Map<string, number>();
  readonly #running = new Set<Attempt>();
  #step = 0;

  now(): number {
    return ++this.#step;
  }

  /** Call it in the same turn as `send`. Never rejects. */
  async send(message: Outgoing, result: Promise<{ position: bigint }>): Promise<string> {
    const send: Send = { ...message, calledAt: this.now(), settledAt: Infinity, outcome: 'pending' };
    this.sends.set(send.id, send);
    try {
      send.position = Number((await result).position);
      send.outcome = 'acknowledged';
    } catch (error) {
      send.outcome = (error as { code?: string }).code ?? String(error);
    }
    send.settledAt = this.now();
    return send.outcome;
  }

  /** A handler has been called. */
  start(delivery: Pick<Attempt, 'group' | 'consumer' | 'id' | 'position'>) {
    const attempt = { ...delivery, startedAt: this.now(), heldUntil: Infinity, succeededAt: Infinity };
    this.attempts.push(attempt);
    this.#running.add(attempt);
    return {
      loseLease: () => this.#release(attempt),
      end: (hasSucceeded: boolean) => {
        this.#release(attempt);
        if (hasSucceeded) attempt.succeededAt = this.now();
      },
    };
  }

  /** No broker can stop a frozen process from finishing the handlers that it is in. */
  freeze(consumer: string): void {
    for (const attempt of this.#running) if (attempt.consumer === consumer) this.#release(attempt);
  }

  kill(client: string): void {
    this.freeze(client);
    for (const send of this.sends.values()) {
      if (send.producer === client && send.outcome === 'pending') send.outcome = 'abandoned';
    }
  }

  /** The group was told to go on without this message. */
  pass(group: string, id: string, at = this.now()): void {
    this.#passedAt.set(`${group} ${id}`, Math.min(at, this.passedAt(group, id)));
  }

  passedAt(group: string, id: string): number {
    return this.#passedAt.get(`${group} ${id}`) ?? Infinity;
  }

  /** For a run whose faults have stopped, and whose groups have had the time to finish. */
  check(groups: readonly Group[], { isGlobal = false } = {}): Violation[] {
    const log = [...this.log.values()].sort((a, b) => a.position - b.position);
    return [
      ...checkLog(this, log),
      ...checkSendOrder(this, log, isGlobal),
      ...groups.flatMap((group) => [...checkGroup(this, log, group, isGlobal)]),
    ];
  }

  #release(attempt: Attempt): void {
    if (this.#running.delete(attempt)) attempt.heldUntil = this.now();
  }
}

const MAY_BE_STORED = ['acknowledged', 'OUTCOME_UNKNOWN', 'abandoned', 'pending'];

const originalsOf = (log: readonly Stored[]) => log.filter(({ onlyGroup }) => onlyGroup === undefined);

function* checkLog({ sends, attempts, log: byPosition }: History, log: Stored[]): Generator<Violation> {
  const positions = new Map<string, number>();
  for (const { id, position } of originalsOf(log)) {
    const outcome = sends.get(id)?.outcome ?? 'never sent';
    if (positions.has(id)) yield violation('duplicate', `${id} is at ${positions.get(id)} and ${position}`);
    if (!MAY_BE_STORED.includes(outcome)) yield violation('phantom', `${id} is stored, but was ${outcome}`);
    positions.set(id, positions.get(id) ?? position);
  }
  for (const { id, outcome, position, isDelayed } of sends.values()) {
    if (outcome === 'pending') yield violation('progress', `The send of ${id} never settled`);
    if (outcome !== 'acknowledged' || (isDelayed ? positions.has(id) : positions.get(id) === position))
      continue;
    yield violation('loss', `${id} was acknowledged at ${position}, and is not there`);
  }
  for (const { id, position, consumer } of attempts) {
    if (byPosition.get(position)?.id === id) continue;
    yield violation('loss', `${consumer} was shown ${id} at ${position}, and it is not there`);
  }
}

function* checkSendOrder(history: History, log: Stored[], isGlobal: boolean): Generator<Violation> {
  const positions = new Map(originalsOf(log).map(({ id, position }) => [id, position]));
  const sends = [...history.sends.values()];
  const placeOf = ({ id, isDelayed }: Send) => (isDelayed ? undefined : positions.get(id));

  const acknowledged = sends
    .filter((send) => send.outcome === 'acknowledged' && placeOf(send) !== undefined)
    .sort((a, b) => b.settledAt - a.settledAt);
  let furthest: Send | undefined;
  for (const send of sends) {
    while ((acknowledged.at(-1)?.settledAt ?? Infinity) < send.calledAt) {
      const done = acknowledged.pop()!;
      if (!furthest || placeOf(done)! > placeOf(furthest)!) furthest = done;
    }
    if (furthest && (placeOf(send) ?? Infinity) < placeOf(furthest)!) {
      yield violation('send order', `${send.id} is before ${furthest.id}, which was acknowledged first`);
    }
  }

  for (const ofKey of groupBy(sends, (send) => [`${send.producer} ${isGlobal || send.orderedBy}`]).values()) {
    let lastStored: Send | undefined;
    // Of the sends so far that failed, and of those that are not stored, the one that was reported last.
    let failed: Send | undefined;
    let missing: Send | undefined;
    for (const send of ofKey) {
      if (placeOf(send) !== undefined) {
        if (lastStored && placeOf(send)! < placeOf(lastStored)!) {
          yield violation('send order', `${send.id} was sent after ${lastStored.id}, and is before it`);
        }
        lastStored = send;
      }
      if (failed && failed.settledAt > send.calledAt && send.outcome === 'acknowledged') {
        yield violation('send failure', `${send.id} succeeded behind ${failed.id} (${failed.outcome})`);
      } else if (missing && missing.settledAt > send.calledAt && positions.has(send.id)) {
        yield violation('send failure', `${send.id} is stored, and ${missing.id} before it is not`);
      }
      if (send.outcome !== 'acknowledged' && send.settledAt > (failed?.settledAt ?? 0)) failed = send;
      if (!positions.has(send.id) && send.settledAt > (missing?.settledAt ?? 0)) missing = send;
    }
  }
}

function* checkGroup(history: History, log: Stored[], group: Group, isGlobal: boolean): Generator<Violation> {
  const lanesOf = ({ id, key, queueId, onlyGroup }: Stored): string[] => {
    if (isGlobal) return ['the topic'];
    // A redriven message has no selector to say where it belongs after a resize.
    const lanes = key === undefined && onlyGroup ? [] : [`key ${history.sends.get(id)?.orderedBy}`];
    return group.isAlwaysByQueue || key === undefined ? [...lanes, `queue ${queueId}`] : lanes;
  };
  const owed = log.filter(
    ({ tag, onlyGroup = group.name }) => onlyGroup === group.name && (group.tag ?? tag) === tag,
  );
  const owedAt = new Map(owed.map((message) => [message.position, message]));
  const attempts = history.attempts.filter(
    (attempt) => attempt.group === group.name && history.log.get(attempt.position)?.id === attempt.id,
  );
  const successes = groupBy(attempts, (attempt) =>
    attempt.succeededAt < Infinity ? [attempt.position] : [],
  );
  const resets = history.resets.filter((reset) => reset.group === group.name);
  const isBefore = ({ offsets }: Reset, { queueId, offset }: Stored) => offset < (offsets[queueId] ?? 0);
  const isPassed = ({ id }: Stored, at: number): boolean => history.passedAt(group.name, id) < at;
  const mayBeLeftOut = (message: Stored, at: number): boolean =>
    isPassed(message, at) ||
    resets.some(
      (reset) =>
        reset.at < at && isBefore(reset, message) && (reset.mayGoForward || successes.has(message.position)),
    );

  const attemptsByLane = groupBy(attempts, ({ position }) =>
    owedAt.has(position) ? lanesOf(owedAt.get(position)!) : [],
  );
  for (const [lane, messages] of groupBy(owed, lanesOf)) {
    yield* checkLane(`${group.name}, ${lane}`, messages, attemptsByLane.get(lane) ?? [], {
      isPassed,
      mayBeLeftOut,
    });
  }
  for (const { id, position } of attempts) {
    if (!owedAt.has(position)) yield violation('phantom', `${group.name} got ${id}, which is not for it`);
  }
  for (const message of owed) {
    const lastReset = resets.at(-1);
    const owedSince = lastReset && !isBefore(lastReset, message) ? lastReset.at : 0;
    const count =
      successes.get(message.position)?.filter(({ startedAt }) => startedAt > owedSince).length ?? 0;
    const isExcused = owedSince > 0 ? isPassed(message, Infinity) : mayBeLeftOut(message, Infinity);
    if (count === 0 && !isExcused) {
      yield violation(
        'progress',
        `${group.name} never finished ${describe(message)}${owedSince ? ' after its reset' : ''}`,
      );
    }
    if (count > 1 && group.expectsNoRepeats) {
      yield violation('repeat', `${group.name} finished ${describe(message)} ${count} times`);
    }
  }
}

/** A lane may go back at any time. It goes forward only by one success at a time, also in a replay. */
function* checkLane(
  lane: string,
  messages: readonly Stored[],
  attempts: readonly Attempt[],
  { isPassed, mayBeLeftOut }: Record<'isPassed' | 'mayBeLeftOut', (message: Stored, at: number) => boolean>,
): Generator<Violation> {
  const indexes = new Map(messages.map(({ position }, index) => [position, index]));
  const messageOf = ({ position }: Attempt) => messages[indexes.get(position)!]!;
  // A resize gate does not wait for the handler of a message that an operator has skipped.
  const isLeftBehind = (running: Attempt, next: Attempt): boolean =>
    messageOf(running).queueId !== messageOf(next).queueId && isPassed(messageOf(running), next.startedAt);
  let previous: Attempt | undefined;
  for (const attempt of attempts) {
    const { consumer, startedAt, position } = attempt;
    const starts = `${lane}: ${consumer} started ${describe(attempt)}`;
    if (previous && previous.heldUntil > startedAt && !isLeftBehind(previous, attempt)) {
      yield violation('two holders', `${starts} while ${previous.consumer} ran ${describe(previous)}`);
    }
    const due = previous ? indexes.get(previous.position)! + Number(previous.succeededAt < startedAt) : 0;
    const overtaken = messages
      .slice(due, indexes.get(position))
      .find((other) => !mayBeLeftOut(other, startedAt));
    if (overtaken) yield violation('consume order', `${starts} when ${describe(overtaken)} was due`);
    previous = attempt;
  }
}

const describe = ({ id, position }: { id: string; position: number }) => `${id} (at ${position})`;

const violation = (rule: Violation['rule'], detail: string): Violation => ({ rule, detail });

function groupBy<Item, Key>(items: readonly Item[], keysOf: (item: Item) => Key[]): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key)!.push(item);
    }
  }
  return groups;
}
