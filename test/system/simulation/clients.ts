import type { HandlerContext } from '../../../src/client/consumer/handler.ts';
import { PushConsumer } from '../../../src/client/consumer/push-consumer.ts';
import { type IdempotenceStore, idempotent } from '../../../src/client/idempotence/idempotent.ts';
import type { MemoryIdempotenceStore } from '../../../src/client/idempotence/memory-store.ts';
import type { ReceivedMessage } from '../../../src/client/message.ts';
import { Producer } from '../../../src/client/producer/producer.ts';
import type { Ordering } from '../../../src/model/consuming.ts';
import { hasCode, OrderMqError } from '../../../src/model/errors.ts';
import { javaHash } from '../../../src/model/java-hash.ts';
import type { Filter, History } from '../../support/history.ts';
import type { Brokers } from './brokers.ts';
import { type GroupPlan, maySendsFail, type Plan, TAGS, TOPIC } from './plan.ts';
import { network } from './world/network.ts';
import { Random } from './world/random.ts';
import { Process, sleep, stackOf, world } from './world/world.ts';

export interface Stage {
  readonly plan: Plan;
  readonly history: History;
  readonly brokers: Pick<Brokers, 'nameServer' | 'isDiskFull'>;
  /** Stands for a database that all consumers share, and that no fault touches. */
  readonly database: MemoryIdempotenceStore;
  /** The faults have stopped, and handlers no longer fail. */
  isCalm: boolean;
}

/** What a deploy changes in a group's members. */
export interface Version {
  readonly ordering: Ordering;
  readonly filter: Filter;
}

export const HANDLER_ERROR = 'declined';

/** A body is an id, padded with spaces. */
export const idOf = (body: Buffer) => body.toString().trimEnd();

export abstract class Client {
  readonly process: Process;
  isClosed = false;
  protected readonly stage: Stage;

  constructor(stage: Stage, role: string) {
    world.note(`${role} starts`);
    this.stage = stage;
    this.process = new Process(`${role}-${world.counts[`${role} starts`]}`);
  }

  get isGone(): boolean {
    return this.isClosed || !this.process.isAlive;
  }

  freeze(forMs: number): void {
    this.process.frozenUntilMs = Math.max(this.process.frozenUntilMs, world.nowMs + forMs);
    this.stage.history.freeze(this.process.name);
  }

  kill(): void {
    network.kill(this.process, { silently: world.random.chance(0.3) });
    this.stage.history.kill(this.process.name);
  }

  close(): void {
    this.process.spawn(async () => {
      await this.disconnect();
      world.note('closed');
      this.isClosed = true;
    });
  }

  protected abstract disconnect(): Promise<void>;
}

export class Sender extends Client {
  readonly #producer: Producer;

  constructor(stage: Stage, sendTimeoutMs = stage.plan.sendTimeoutMs) {
    super(stage, 'producer');
    this.#producer = new Producer({ nameServer: stage.brokers.nameServer, sendTimeoutMs });
  }

  /** None is awaited before the next is made. */
  sendBurst(count: number): void {
    this.process.spawn(() => Promise.all(Array.from({ length: count }, () => this.#send())));
  }

  protected override disconnect(): Promise<void> {
    return this.#producer.close();
  }

  async #send(): Promise<void> {
    const { plan, history, isCalm } = this.stage;
    const { random } = world;
    const number = random.integer(1, plan.keys);
    const key = random.chance(plan.selectorShare) ? undefined : `k${number}`;
    const orderedBy = key ?? `s${number}`;
    const id = `${orderedBy}.${history.sends.size}`;
    const delayMs = key && random.chance(plan.delayedShare) ? random.integer(1, 600) : undefined;
    const mishap =
      !isCalm && random.chance(plan.refusedShare) ? random.pick(['empty', 'too late', 'abort']) : '';
    const { dueEveryMs } = plan;
    const dueAtMs =
      delayMs && dueEveryMs && mishap !== 'too late'
        ? Math.round((Date.now() + delayMs / 4) / dueEveryMs) * dueEveryMs
        : undefined;
    const aborter = mishap === 'abort' ? new AbortController() : undefined;
    if (aborter) this.process.after(random.duration(5), () => aborter.abort());

    world.note('send', id);
    const tag = random.pick(TAGS);
    const result = this.#producer.send(
      {
        topic: TOPIC,
        key,
        tag,
        properties: { step: tag },
        // The producer refuses the first, and the broker the second.
        body: mishap === 'empty' ? '' : id.padEnd(isCalm ? 0 : random.pick(plan.bodyBytes)),
        ...(dueAtMs ? { deliverAt: new Date(dueAtMs) } : { delayMs: mishap === 'too late' ? 1e12 : delayMs }),
      },
      { selector: key ? undefined : (queues) => queues[number % queues.length], signal: aborter?.signal },
    );
    const sent = {
      id,
      producer: this.process.name,
      orderedBy,
      isDelayed: delayMs !== undefined || mishap === 'too late',
      dueAtMs,
    };
    const outcome = await history.send(sent, result);
    world.note(`send ${outcome}`, id);
    if (outcome !== 'acknowledged' && (isCalm || !maySendsFail(plan))) {
      world.complain('progress', `${id} had the time to be stored, and met ${outcome}`);
    }
  }
}

export class Receiver extends Client {
  readonly group: GroupPlan;
  readonly filter: Filter;
  readonly consumer: PushConsumer;
  hasJoined = false;
  isLeaving = false;
  readonly #failure: Error;

  constructor(stage: Stage, group: GroupPlan, { ordering, filter }: Version) {
    super(stage, group.name);
    const { name, concurrency, leaseMs } = group;
    this.group = group;
    this.filter = filter;
    this.#failure = new Error(HANDLER_ERROR.padEnd(group.errorChars, '!'));
    this.consumer = new PushConsumer({
      nameServer: stage.brokers.nameServer,
      topic: TOPIC,
      group: name,
      ...filterOptionsOf(stage.plan, filter),
      ordering,
      concurrency,
      leaseMs,
      retry: retryOf(group),
      clientId: this.process.name,
      onNotice() {},
      onError(error) {
        world.note(`consumer ${error.code}`);
        if (hasCode(error, 'PROTOCOL_ERROR')) world.complain('client error', stackOf(error.cause ?? error));
      },
    });
    this.process.spawn(() => this.#join());
  }

  set isPaused(isPaused: boolean) {
    if (isPaused) this.consumer.pause();
    else this.consumer.resume();
  }

  override close(): void {
    this.isLeaving = true;
    super.close();
  }

  protected override disconnect(): Promise<void> {
    return this.consumer.close();
  }

  async #join(): Promise<void> {
    while (!this.hasJoined && !this.isLeaving) {
      try {
        await this.consumer.start((message, context) => this.#handle(message, context));
        this.stage.history.join(this.filter);
        this.hasJoined = true;
      } catch (error) {
        if (!(error instanceof OrderMqError)) throw error;
        world.note('join refused', error.code);
        if (error.code === 'SUBSCRIPTION_CONFLICT')
          world.complain('progress', `A deploy stalls: ${error.message}`);
        if (!this.isLeaving) await sleep(100);
      }
    }
  }

  async #handle(message: ReceivedMessage, context: HandlerContext): Promise<void> {
    const { name: group, handlerMs, isIdempotent } = this.group;
    const { history, brokers } = this.stage;
    const [id, position] = [idOf(message.body), Number(message.position)];
    const attempt = history.start({
      group,
      consumer: this.process.name,
      tags: this.filter.tags,
      id,
      position,
    });
    world.note('handler starts', `${id} at ${position}`);
    if (handlerMs > 0) context.signal.addEventListener('abort', attempt.loseLease);
    const succeeds = await (isIdempotent
      ? this.#transact(message, context)
      : work(this.stage, this.group, id, () => context.signal.aborted));
    attempt.end(succeeds);
    const outcome = succeeds ? 'handler succeeds' : 'handler fails';
    world.note(outcome, id);
    if (brokers.isDiskFull) world.note(`${outcome} on a full disk`);
    if (!succeeds) throw this.#failure;
  }

  /** A turn in the shared database takes no simulated time, so that no process dies or freezes while it has one. */
  async #transact(message: ReceivedMessage, context: HandlerContext): Promise<boolean> {
    const { history, database } = this.stage;
    const id = idOf(message.body);
    let succeeds = false;
    let isApplied = false;
    const store: IdempotenceStore<undefined> = {
      pin(mark) {
        history.pins.add(`${mark.group} ${id}`);
        return database.pin(mark);
      },
      applyOnce: async (mark, apply, signal) => {
        succeeds = await work(this.stage, this.group, id, () => signal.aborted);
        // A failure may also come after the commit, as when the reply to that is lost.
        if (!succeeds && world.random.chance(0.7)) return;
        await database.applyOnce(mark, apply);
        world.note(isApplied ? 'effect applied' : 'repeat dropped', id);
        if (isApplied && !succeeds) world.note('handler fails after its commit');
      },
    };
    await idempotent(() => {
      isApplied = true;
      history.apply(this.group.name, id, Number(message.position));
    }, store)(message, context);
    return succeeds;
  }
}

/** A handler takes its time, and says whether it went well. */
export async function work(
  stage: Stage,
  group: GroupPlan,
  id: string,
  isLost: () => boolean,
): Promise<boolean> {
  const { name, handlerMs, failureShare, poisonShare, leaseMs } = group;
  const { random } = world;
  if (handlerMs > 0) await sleep(random.duration(!stage.isCalm && random.chance(0.02) ? leaseMs : handlerMs));
  const isPoison = new Random(world.seed + javaHash(name + id)).chance(poisonShare);
  return stage.isCalm || !(isPoison || random.chance(isLost() ? 0.5 : failureShare));
}

export function retryOf({ maxAttempts, onExhausted }: GroupPlan) {
  return { maxAttempts, onExhausted, delayMs: 20, maxDelayMs: 300 };
}

export function filterOptionsOf({ sqlFilters }: Plan, { tags }: Filter) {
  return sqlFilters.includes(tags)
    ? { filter: `step IN ('${tags!.join("', '")}')` }
    : { tags: tags?.join(' || ') };
}
