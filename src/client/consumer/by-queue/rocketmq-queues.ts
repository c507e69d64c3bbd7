import { isExhausted, type QueueCommit, type QueueGrant, retryDelayMs } from '../../../model/consuming.ts';
import type { MessageQueue } from '../../../model/descriptions.ts';
import { hasCode, OrderMqError } from '../../../model/errors.ts';
import { type MessageRecord, Property } from '../../../model/message.ts';
import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { encodeDialect } from '../../../protocol/remoting/json-dialect.ts';
import type { Connection, Request, RequestOptions } from '../../transport/connection.ts';
import type { SessionContext } from '../session.ts';
import { commitOffset, findOffset, listIn, readOffset } from '../stock-requests.ts';
import type { QueueBroker, QueueFailure } from './queue-broker.ts';
import { conflictOver, type Difference, findDifference } from './rocketmq-peers.ts';
import type { RocketMqRegistration } from './rocketmq-registration.ts';
import { peek } from './rocketmq-start.ts';

const HEARTBEAT_INTERVAL_MS = 20_000;
const REQUEST_TIMEOUT_MS = 3000;

/** What ordermq would keep beside a lock. Here it lasts only while this member holds the queue. */
interface Lock {
  readonly queue: MessageQueue;
  readonly epoch: number;
  offset: number;
  /** The offset that the broker is known to have. */
  stored: number | undefined;
  failures: number;
  retryAtMs: number;
  isParked: boolean;
}

const UNTRIED = { failures: 0, retryAtMs: 0, isParked: false };

/** A real RocketMQ has only locks and offsets, so epochs, attempts and parking are kept here. */
export class RocketMqQueues implements QueueBroker {
  readonly commitDelayMs = 100;
  readonly #context: SessionContext;
  readonly #registration: RocketMqRegistration;
  readonly #options: RequestOptions;
  readonly #locks = new Map<number, Lock>();
  /** All that the broker may think are ours. */
  #asked: number[] = [];
  #lastEpoch = 0;
  /** A broker knows its members by connection, and forgets its locks when it restarts. */
  #heartbeat: { connection: Connection; atMs: number } | undefined;
  #lockedOn: Connection | undefined;
  /** What was found when the group's members last changed. */
  #peers: { ids: string; difference?: Difference | undefined } = { ids: '' };

  constructor(context: SessionContext, registration: RocketMqRegistration) {
    this.#context = context;
    this.#registration = registration;
    this.#options = { timeoutMs: REQUEST_TIMEOUT_MS, signal: context.lease.ended };
  }

  join(timeoutMs: number): Promise<void> {
    return this.#registration.join(this.#context, timeoutMs);
  }

  leave(timeoutMs: number): Promise<void> {
    return this.#on(async (connection) => {
      if (this.#asked.length > 0)
        await connection.request(this.#lockRequest(RequestCode.unlock, this.#asked), { timeoutMs });
      await this.#registration.leave(connection, { timeoutMs });
    });
  }

  lock(queueIds: number[]): Promise<{ grants: QueueGrant[]; members: string[] }> {
    this.#asked = queueIds;
    return this.#on(async (connection) => {
      const members = await this.#sharers(connection);
      const locked = await this.#takeLocks(connection, queueIds);
      for (const queueId of this.#locks.keys()) if (!locked.has(queueId)) this.#locks.delete(queueId);

      const isUnbroken = connection === this.#lockedOn && this.#context.lease.holdsAt(performance.now());
      const unsure = [...locked].filter((queueId) => !isUnbroken || !this.#locks.has(queueId));
      await all(unsure.map((queueId) => this.#readOffset(connection, queueId)));
      this.#lockedOn = connection;
      await this.#storeOffsets(connection);
      return { grants: this.#grants([...locked]), members };
    });
  }

  commit(commits: QueueCommit[]): Promise<QueueGrant[]> {
    return this.#whileLocked(async (connection) => {
      for (const { queueId, epoch, offset } of commits) this.#advance(queueId, epoch, offset);
      await this.#storeOffsets(connection);
      const released = commits.filter(({ release }) => release).map(({ queueId }) => queueId);
      if (released.length > 0) {
        // Forgotten first: if the answer is lost and the lock is taken again, its offset must be read again.
        for (const queueId of released) this.#locks.delete(queueId);
        await connection.request(this.#lockRequest(RequestCode.unlock, released), this.#options);
      }
      return this.#grants(commits.map(({ queueId }) => queueId));
    });
  }

  fail({
    record,
    epoch,
    attempt,
    error,
    isPermanent,
    retryAfterMs,
  }: QueueFailure): Promise<QueueGrant | undefined> {
    const { retry } = this.#context.settings;
    return this.#whileLocked(async (connection) => {
      const lock = this.#advance(record.queueId, epoch, record.offset);
      const isLast = error !== undefined && (isPermanent || isExhausted(retry, attempt));
      if (lock && isLast && retry.onExhausted === 'dead-letter') {
        await connection.request(this.#deadLetterRequest(record), this.#options);
        if (this.#locks.get(record.queueId) === lock) this.move(record.queueId, record.offset + 1);
      } else if (lock) {
        if (error !== undefined) lock.failures = attempt;
        lock.retryAtMs = performance.now() + (retryAfterMs ?? retryDelayMs(retry, attempt));
        lock.isParked = isLast;
      }
      await this.#storeOffsets(connection, [record.queueId]);
      return this.#grants([record.queueId])[0];
    });
  }

  move(queueId: number, offset: number): void {
    if (this.#locks.has(queueId)) this.#begin(queueId, offset, undefined);
  }

  #begin(queueId: number, offset: number, stored: number | undefined): void {
    const queue = this.#queue(queueId);
    this.#locks.set(queueId, { queue, epoch: ++this.#lastEpoch, offset, stored, ...UNTRIED });
  }

  #advance(queueId: number, epoch: number, offset: number): Lock | undefined {
    const lock = this.#locks.get(queueId);
    if (lock?.epoch !== epoch) return undefined;
    if (offset > lock.offset) Object.assign(lock, { offset, ...UNTRIED });
    return lock;
  }

  #grants(queueIds: number[]): QueueGrant[] {
    return queueIds.flatMap((queueId) => {
      const lock = this.#locks.get(queueId);
      if (!lock) return [];
      const { epoch, offset, failures, retryAtMs, isParked: parked } = lock;
      const retryInMs = Math.max(0, retryAtMs - performance.now());
      return { queueId, epoch, offset, failures, retryInMs, parked, carefulUntil: 0 };
    });
  }

  /** If the stored offset is ahead of ours, another member has had the queue. If behind, the broker lost it. */
  async #readOffset(connection: Connection, queueId: number): Promise<void> {
    const queue = this.#queue(queueId);
    const { group } = this.#context.settings;
    const { offset: stored } = await readOffset(connection, { group, queue }, this.#options);
    const offset = stored ?? (await findOffset(connection, queue, 'first', this.#options));
    const lock = this.#locks.get(queueId);
    if (lock && offset <= lock.offset) lock.stored = stored;
    else this.#begin(queueId, offset, stored);
  }

  async #storeOffsets(connection: Connection, queueIds = [...this.#locks.keys()]): Promise<void> {
    const { group } = this.#context.settings;
    const store = async (lock: Lock | undefined): Promise<void> => {
      if (!lock || lock.stored === lock.offset) return;
      const { queue, offset } = lock;
      const commit = (): Promise<void> => commitOffset(connection, { group, queue, offset }, this.#options);
      await commit().catch(async (error: unknown) => {
        // A heartbeat creates the group, but the proxy keeps those to itself.
        if (!hasCode(error, 'GROUP_NOT_FOUND')) throw error;
        await peek(connection, { group, queue, offset }, this.#options);
        await commit();
      });
      lock.stored = offset;
    };
    await all(queueIds.map((queueId) => store(this.#locks.get(queueId))));
  }

  /** Those who share the queues. Nobody can refuse a stock member that joins later, so this one gives way. */
  async #sharers(connection: Connection): Promise<string[]> {
    const { settings, member, reporter } = this.#context;
    const members = await this.#members(connection);
    const ids = JSON.stringify(members.toSorted());
    if (ids !== this.#peers.ids) {
      this.#peers = { ids, difference: await findDifference(connection, settings, this.#options) };
    }
    const { difference } = this.#peers;
    if (difference) reporter.error(conflictOver(difference, settings));
    // A queue that nobody reads only waits. One that is read with the wrong filter loses messages.
    return difference === 'filter' ? [] : members.map((id) => (id === this.#registration.id ? member : id));
  }

  async #members(connection: Connection): Promise<string[]> {
    const last = this.#heartbeat;
    if (last?.connection !== connection || performance.now() > last.atMs + HEARTBEAT_INTERVAL_MS) {
      await this.#registration.sendHeartbeat(connection, this.#options);
      this.#heartbeat = { connection, atMs: performance.now() };
    }
    // Until the answer names this member, the next round starts with a heartbeat.
    const heartbeat = this.#heartbeat;
    this.#heartbeat = undefined;
    const request = { code: RequestCode.members, fields: { consumerGroup: this.#context.settings.group } };
    const members = listIn<string>((await connection.request(request, this.#options)).body, 'consumerIdList');
    if (members.includes(this.#registration.id)) this.#heartbeat = heartbeat;
    return members;
  }

  async #takeLocks(connection: Connection, queueIds: number[]): Promise<Set<number>> {
    // RocketMQ's proxy refuses a request for none.
    if (queueIds.length === 0) return new Set();
    const { body } = await connection.request(this.#lockRequest(RequestCode.lock, queueIds), this.#options);
    return new Set(listIn<MessageQueue>(body, 'lockOKMQSet').map(({ queueId }) => queueId));
  }

  #lockRequest(code: number, queueIds: number[]): Request {
    const mqSet = queueIds.map((queueId) => this.#queue(queueId));
    return {
      code,
      body: encodeDialect({
        consumerGroup: this.#context.settings.group,
        clientId: this.#registration.id,
        mqSet,
      }),
    };
  }

  #deadLetterRequest({ position, topic, properties }: MessageRecord): Request {
    const fields = {
      group: this.#context.settings.group,
      offset: position,
      delayLevel: -1,
      originMsgId: properties[Property.id],
      originTopic: topic,
      maxReconsumeTimes: 0,
      unitMode: false,
      bname: this.#context.shard,
    };
    return { code: RequestCode.sendBack, fields };
  }

  #queue(queueId: number): MessageQueue {
    return { topic: this.#context.subscription.topic, brokerName: this.#context.shard, queueId };
  }

  #on<T>(use: (connection: Connection) => Promise<T>): Promise<T> {
    return this.#context.shards.on(this.#context.shard, use);
  }

  /** RocketMQ takes a commit from anyone, so it is for us to be sure of the lock. */
  #whileLocked<T>(use: (connection: Connection) => Promise<T>): Promise<T> {
    return this.#on((connection) => {
      if (connection === this.#lockedOn && this.#context.lease.holdsAt(performance.now()))
        return use(connection);
      throw new OrderMqError('UNAVAILABLE', `The locks at ${connection.address} must be renewed first`);
    });
  }
}

/** Like `Promise.all`, but leaves no request running behind a failure, to overlap with the next call. */
async function all(steps: Promise<void>[]): Promise<void> {
  await Promise.allSettled(steps);
  await Promise.all(steps);
}
