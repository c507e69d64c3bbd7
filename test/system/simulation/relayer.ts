// The product's relay, on a table in memory that stands for PostgreSQL's.
import { Relay } from '../../../src/client/outbox/relay.ts';
import type { Lease, OutboxRow, OutboxSession, SessionEvents } from '../../../src/client/outbox/session.ts';
import { Producer } from '../../../src/client/producer/producer.ts';
import { OrderMqError } from '../../../src/model/errors.ts';
import { Client, type Stage } from './clients.ts';
import { TAGS, TOPIC } from './plan.ts';
import { sleep, world } from './world/world.ts';

const LEASE_MS = 200;

interface Row extends OutboxRow {
  isRefused: boolean;
  readonly onDeleted: () => void;
}

export class OutboxTable {
  rows: Row[] = [];
  lease = { holder: '', term: '', untilMs: 0 };
  readonly listeners = new Set<() => void>();

  commit({ history, plan }: Stage, count: number): void {
    for (let left = count; left > 0; left--) {
      const [seq, key] = [String(history.sends.size), `o${world.random.integer(1, plan.keys)}`];
      const [name, tag] = [`${key}.${seq}`, world.random.pick(TAGS)];
      const message = { topic: TOPIC, key, tag, properties: { step: tag }, body: name };
      const onDeleted = history.addToOutbox(name, key);
      world.note('row committed', name);
      this.rows.push({ seq, id: seq.padStart(32, 'F'), lane: key, message, isRefused: false, onDeleted });
    }
    for (const notify of this.listeners) notify();
  }

  delete(ids: readonly string[]): void {
    for (const row of this.rows) if (ids.includes(row.id)) row.onDeleted();
    this.rows = this.rows.filter(({ id }) => !ids.includes(id));
  }
}

export class Relayer extends Client {
  readonly #stopper = new AbortController();
  readonly #table: OutboxTable;

  constructor(stage: Stage, table: OutboxTable) {
    super(stage, 'relay');
    this.#table = table;
    const { brokers, plan } = stage;
    const producer = new Producer({ nameServer: brokers.nameServer, sendTimeoutMs: plan.sendTimeoutMs });
    const onError = ({ code }: OrderMqError) => world.note(`relay meets ${code}`);
    const options = { signal: this.#stopper.signal, leaseMs: LEASE_MS, onError };
    this.process.spawn(() => new Relay(async (events) => this.#session(events), producer, options).run());
  }

  protected override async disconnect(): Promise<void> {
    this.#stopper.abort();
  }

  #session({ onAdded }: SessionEvents): OutboxSession {
    const table = this.#table;
    const notify = () => void this.process.after(1, onAdded);
    const hold = ({ holder, term, leaseMs }: Lease) =>
      (table.lease = { holder, term, untilMs: world.nowMs + leaseMs });
    const renew = (lease: Lease) => this.#ask(() => table.lease.term === lease.term && !!hold(lease));
    const read = (wants: (row: Row) => boolean) =>
      this.#ask(() => table.rows.filter(wants).slice(0, this.stage.plan.outbox.roundRows));
    return {
      acquire: (lease) =>
        this.#ask(() => {
          if (table.lease.holder !== lease.holder && table.lease.untilMs > world.nowMs) return undefined;
          hold(lease);
          table.listeners.add(notify);
          return 'outbox';
        }),
      renew,
      release: (lease) => renew({ ...lease, leaseMs: 0 }).then(() => {}),
      readReady: (except) =>
        read(
          (row) =>
            !except.includes(row) &&
            !table.rows.some(({ lane, isRefused }) => isRefused && lane === row.lane),
        ),
      readRefused: () => read(({ isRefused }) => isRefused),
      delete: (rows) => this.#ask(() => table.delete(rows.map(({ id }) => id))),
      deleteByIds: (ids) => this.#ask(() => table.delete(ids)),
      markRefused: (refusals) =>
        this.#ask(() => refusals.forEach(({ row }) => ((row as Row).isRefused = true))),
      close: () => void table.listeners.delete(notify),
    };
  }

  /** On the way there and on the way back, the connection may break, and the relay may freeze past its lease. */
  async #ask<Result>(statement: () => Result): Promise<Result> {
    await this.#travel();
    const result = statement();
    await this.#travel();
    return result;
  }

  async #travel(): Promise<void> {
    const { random } = world;
    const isTroubled = () => !this.stage.isCalm && random.chance(this.stage.plan.outbox.troubleShare);
    if (isTroubled()) this.freeze(random.integer(1, 3 * LEASE_MS));
    await sleep(random.duration(2));
    if (isTroubled()) throw new OrderMqError('UNAVAILABLE', 'The database has gone');
  }
}
