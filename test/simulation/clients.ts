import { PushConsumer } from '../../src/client/consumer/push-consumer.ts';
import type { ReceivedMessage } from '../../src/client/message.ts';
import { Producer } from '../../src/client/producer/producer.ts';
import type { Ordering } from '../../src/protocol/consuming.ts';
import { hasCode, OrderMqError } from '../../src/protocol/errors.ts';
import { javaHash } from '../../src/protocol/java-hash.ts';
import type { History } from '../support/history.ts';
import { type GroupPlan, type Plan, TOPIC } from './plan.ts';
import { network } from './world/network.ts';
import { Random } from './world/random.ts';
import { Process, sleep, stackOf, world } from './world/world.ts';

export interface Stage {
  readonly plan: Plan;
  readonly history: History;
  readonly nameServer: string;
  /** The faults have stopped, and handlers no longer fail. */
  isCalm: boolean;
}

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
    this.#producer = new Producer({ nameServer: stage.nameServer, sendTimeoutMs });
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
    const aborter = mishap === 'abort' ? new AbortController() : undefined;
    if (aborter) this.process.after(random.duration(5), () => aborter.abort());

    world.note('send', id);
    const result = this.#producer.send(
      {
        topic: TOPIC,
        key,
        tag: random.pick(['created', 'paid']),
        // The producer refuses the first, and the broker the second.
        body: mishap === 'empty' ? '' : id.padEnd(random.pick([0, 100, 700])),
        delayMs: mishap === 'too late' ? 1e12 : delayMs,
      },
      { selector: key ? undefined : (queues) => queues[number % queues.length], signal: aborter?.signal },
    );
    const sent = {
      id,
      producer: this.process.name,
      orderedBy,
      isDelayed: delayMs !== undefined || mishap === 'too late',
    };
    const outcome = await history.send(sent, result);
    world.note(`send ${outcome}`, id);
    const mayFail =
      plan.mayLoseTail ||
      plan.sendTimeoutMs < 30_000 ||
      plan.refusedShare > 0 ||
      plan.faults.includes('disk full');
    if (outcome !== 'acknowledged' && (isCalm || !mayFail)) {
      world.complain('progress', `${id} had the time to be stored, and met ${outcome}`);
    }
  }
}

export class Receiver extends Client {
  readonly group: GroupPlan;
  readonly consumer: PushConsumer;
  hasJoined = false;
  isLeaving = false;

  constructor(stage: Stage, group: GroupPlan, ordering: Ordering) {
    super(stage, group.name);
    const { name, tag, concurrency, leaseMs, maxAttempts, onExhausted } = group;
    this.group = group;
    this.consumer = new PushConsumer({
      nameServer: stage.nameServer,
      topic: TOPIC,
      group: name,
      tags: tag,
      ordering,
      concurrency,
      leaseMs,
      retry: { maxAttempts, onExhausted, delayMs: 20, maxDelayMs: 300 },
      clientId: this.process.name,
      onNotice() {},
      onError(error) {
        world.note(`consumer ${error.code}`);
        if (hasCode(error, 'PROTOCOL_ERROR')) world.complain('client error', stackOf(error.cause ?? error));
      },
    });
    this.process.spawn(() => this.#join());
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
        await this.consumer.start((message, { signal }) => this.#handle(message, signal));
        this.hasJoined = true;
      } catch (error) {
        if (!(error instanceof OrderMqError)) throw error;
        world.note('join refused', error.code);
        if (!this.isLeaving) await sleep(100);
      }
    }
  }

  async #handle({ body, position }: ReceivedMessage, signal: AbortSignal): Promise<void> {
    const { name: group, handlerMs, failureShare, poisonShare, leaseMs } = this.group;
    const { history, isCalm } = this.stage;
    const { random } = world;
    const id = idOf(body);
    const attempt = history.start({ group, consumer: this.process.name, id, position: Number(position) });
    world.note('handler starts', `${id} at ${position}`);
    if (handlerMs > 0) {
      signal.addEventListener('abort', attempt.loseLease);
      await sleep(random.duration(!isCalm && random.chance(0.02) ? leaseMs : handlerMs));
    }
    const isPoison = new Random(world.seed + javaHash(group + id)).chance(poisonShare);
    const fails = !this.stage.isCalm && (isPoison || random.chance(signal.aborted ? 0.5 : failureShare));
    attempt.end(!fails);
    world.note(fails ? 'handler fails' : 'handler succeeds', id);
    if (fails) throw HANDLER_FAILURE;
  }
}

const HANDLER_FAILURE = new Error('declined');
