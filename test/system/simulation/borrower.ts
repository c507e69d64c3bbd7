import type { Connection } from '../../../src/client/transport/connection.ts';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import { OrderMqError } from '../../../src/model/errors.ts';
import type { MessageRecord } from '../../../src/model/message.ts';
import { type LentMessage, type Outcome, RECEIVER_LIMITS } from '../../../src/model/receiving.ts';
import { decodeRecords } from '../../../src/protocol/message/record-list.ts';
import { ExtraField } from '../../../src/protocol/remoting/calls.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import type { Filter } from '../../support/history.ts';
import { Client, filterOptionsOf, HANDLER_ERROR, idOf, type Stage, work } from './clients.ts';
import { type GroupPlan, TOPIC } from './plan.ts';
import { sleep, world } from './world/world.ts';

const WAIT_MS = 150;
const TIMEOUT = { timeoutMs: 700 };
const HEARTBEAT_MS = 200;

interface Held {
  readonly receipt: LentMessage;
  readonly record: MessageRecord;
  /** The broker has promised it until then, if the lease lasts too. */
  untilMs: number;
  /** Of a push consumer's lease. */
  leaseUntilMs: number;
}

/**
 * A gRPC consumer together with its front end, which calls the operations by name. Unlike a real one it works out
 * how long it can be sure of a message, which tells the checker when another holder may start.
 */
export class Borrower extends Client {
  readonly group: GroupPlan;
  readonly filter: Filter;
  hasJoined = false;
  isLeaving = false;
  isPaused = false;
  readonly #isSimple: boolean;
  readonly #remoting: RemotingClient;
  readonly #held = new Set<Held>();
  readonly #tasks = new Set<Promise<unknown>>();
  #connection: Connection | undefined;
  #hasLeft = false;

  constructor(stage: Stage, group: GroupPlan, filter: Filter, kind: 'push' | 'simple') {
    super(stage, group.name);
    this.group = group;
    this.filter = filter;
    this.#isSimple = kind === 'simple';
    this.#remoting = new RemotingClient({ nameServer: stage.brokers.nameServer });
    this.process.spawn(() => this.#beat());
    this.process.spawn(async () => {
      if (!this.#isSimple) return this.#track(this.#push());
      for (let thread = 0; thread < Math.min(3, group.concurrency); thread++) this.#track(this.#poll());
    });
  }

  override close(): void {
    this.isLeaving = true;
    super.close();
  }

  protected override async disconnect(): Promise<void> {
    while (this.#tasks.size > 0) await Promise.all(this.#tasks);
    this.#hasLeft = true;
    await this.#call('removeReceiver', {});
    this.#remoting.close();
  }

  /** One thread of a simple consumer. */
  async #poll(): Promise<void> {
    while (!this.isLeaving) {
      const invisibleMs = world.random.pick([300, RECEIVER_LIMITS.leaseMs]);
      for (const held of (await this.#receive({ invisibleMs }, invisibleMs))?.messages ?? [])
        await this.#handle(held);
    }
  }

  /** It asks again at once, and works through each reply serially. */
  async #push(): Promise<void> {
    const { doubtedMs, unansweredMs } = RECEIVER_LIMITS;
    let attempts = 0;
    let last: { messages: Held[]; askedAtMs: number; connection: Connection } | undefined;
    while (!this.isLeaving) {
      // It may come through another node, which cannot vouch for the last reply.
      if (!this.stage.isCalm && world.random.chance(0.1)) last = undefined;
      const received = last?.connection.isClosed === false ? [last.messages[0]!.receipt.secret] : [];
      const reply = await this.#receive({ attemptId: `attempt ${attempts}`, received }, doubtedMs);
      // After a failure, some clients repeat the attempt id, and some do not.
      if (reply || world.random.chance(0.5)) attempts++;
      else world.note('attempt id repeated');
      if (!reply) continue;
      for (const held of received.length > 0 ? last!.messages : [])
        if (held.untilMs > world.nowMs) held.untilMs = last!.askedAtMs + unansweredMs;
      last = reply.messages.length > 0 ? reply : undefined;
      this.#track(this.#handleInTurn(reply.messages));
    }
  }

  /** Nothing if there was no answer. */
  async #receive(terms: object, promisedMs: number) {
    while (this.isPaused && !this.isLeaving) await sleep(50);
    const askedAtMs = world.nowMs;
    const answer = await this.#call('receiveMessages', {
      ...filterOptionsOf(this.stage.plan, this.filter),
      ...terms,
      client: 'gRPC',
      maxMessages: world.random.pick([1, 8]),
      waitMs: WAIT_MS,
    });
    if (!answer) return undefined;
    if (!this.hasJoined) this.stage.history.join(this.filter);
    this.hasJoined = true;
    const leaseUntilMs = this.#isSimple ? Infinity : askedAtMs + RECEIVER_LIMITS.leaseMs;
    const messages = decodeRecords(answer.body).map((record, at): Held => {
      return { receipt: answer.response.messages[at], record, untilMs: askedAtMs + promisedMs, leaseUntilMs };
    });
    for (const held of messages) this.#held.add(held);
    return { messages, askedAtMs, connection: answer.connection };
  }

  async #handleInTurn(messages: readonly Held[]): Promise<void> {
    for (const held of messages) await this.#handle(held);
  }

  async #handle(held: Held): Promise<void> {
    const { random } = world;
    const mishap = !this.stage.isCalm && random.chance(0.1) ? random.pick(MISHAPS) : undefined;
    if (mishap === 'extend' && this.#isSimple) await this.#extend(held);
    let outcome: Outcome | undefined;
    if (mishap === 'drop' || leftMsOf(held) <= 0) world.note('lent message dropped');
    else if (mishap === 'postpone') outcome = { type: 'postponed', delayMs: random.integer(0, 200) };
    else if (mishap === 'withhold') outcome = { type: random.pick(['unsent', 'withheld'] as const) };
    else outcome = await this.#run(held);
    this.#held.delete(held);
    if (!outcome) return;

    const verdict = await this.#settle(held, outcome);
    world.note(`${outcome.type} is ${verdict}`, idOf(held.record.body));
    if (mishap !== 'repeat') return;
    const repeat = async () => {
      await sleep(random.duration(300));
      world.note(`repeated outcome is ${await this.#settle(held, outcome)}`);
    };
    this.#track(repeat());
  }

  async #run(held: Held): Promise<Outcome> {
    const { name: group, errorChars } = this.group;
    const [id, { position }] = [idOf(held.record.body), held.record];
    const { tags } = this.filter;
    const attempt = this.stage.history.start({ group, consumer: this.process.name, tags, id, position });
    world.note('handler starts', `${id} at ${position}`);
    let watch;
    const loseInTime = () => {
      if (leftMsOf(held) <= 0) return attempt.loseLease();
      watch = this.process.after(leftMsOf(held) + 0.001, loseInTime);
    };
    loseInTime();
    const succeeds = await work(this.stage, this.group, id, () => leftMsOf(held) <= 0);
    watch.run = undefined;
    attempt.end(succeeds);
    world.note(succeeds ? 'handler succeeds' : 'handler fails', id);
    return succeeds ? { type: 'done' } : { type: 'failed', error: HANDLER_ERROR.padEnd(errorChars, '!') };
  }

  /** The new time may be shorter, and may take effect although no answer comes. */
  async #extend(held: Held): Promise<void> {
    const invisibleMs = world.random.pick([100, RECEIVER_LIMITS.leaseMs]);
    const untilMs = world.nowMs + invisibleMs;
    const verdict = await this.#settle(held, { type: 'extended', invisibleMs });
    world.note(`extension is ${verdict}`);
    held.untilMs = verdict === 'accepted' ? untilMs : 0;
  }

  async #settle({ receipt }: Held, outcome: Outcome): Promise<string> {
    for (let tries = 0; tries < 3; tries++) {
      const answer = await this.#call('settleMessages', { receipts: [receipt], outcome });
      if (answer) return answer.response.verdicts[0];
    }
    return 'given up';
  }

  async #beat(): Promise<void> {
    while (!this.#hasLeft) {
      const askedAtMs = world.nowMs;
      for (const held of (await this.#call('renewReceiver', {})) ? this.#held : []) {
        if (held.leaseUntilMs > world.nowMs)
          held.leaseUntilMs = Math.max(held.leaseUntilMs, askedAtMs + RECEIVER_LIMITS.leaseMs);
      }
      await sleep(HEARTBEAT_MS);
    }
  }

  /** Nothing, after a pause, if it was refused or had no answer. */
  async #call(operation: string, request: object) {
    try {
      if (this.#connection?.isClosed !== false) {
        const [shard] = await this.#remoting.shards(TIMEOUT);
        this.#connection = shard && this.#remoting.connectionTo(shard);
      }
      const connection = this.#connection;
      if (!connection) throw new OrderMqError('UNAVAILABLE', 'No shard');
      const ref = { group: this.group.name, topic: TOPIC, member: this.process.name };
      const json = Buffer.from(JSON.stringify({ ...ref, ...request }));
      const { fields, body } = await connection.request(
        { code: RequestCode.operation, fields: { [ExtraField.operation]: operation }, body: json },
        TIMEOUT,
      );
      const jsonBytes = Number(fields[ExtraField.jsonBytes] ?? body.length);
      return {
        response: JSON.parse(body.toString('utf8', 0, jsonBytes)),
        body: body.subarray(jsonBytes),
        connection,
      };
    } catch (error) {
      if (!(error instanceof OrderMqError)) throw error;
      world.note(`borrower ${error.code}`);
      if (error.code === 'INVALID_ARGUMENT') world.complain('client error', error.message);
      await sleep(50);
      return undefined;
    }
  }

  #track(task: Promise<unknown>): void {
    this.#tasks.add(task);
    void task.finally(() => this.#tasks.delete(task));
  }
}

const MISHAPS = ['drop', 'postpone', 'withhold', 'extend', 'repeat', 'repeat'] as const;

const leftMsOf = ({ untilMs, leaseUntilMs }: Held): number => Math.min(untilMs, leaseUntilMs) - world.nowMs;
