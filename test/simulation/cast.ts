import { Admin } from '../../src/client/admin/admin.ts';
import type { Ordering } from '../../src/protocol/consuming.ts';
import { OrderMqError } from '../../src/protocol/errors.ts';
import { History } from '../support/history.ts';
import { Brokers } from './brokers.ts';
import { Receiver, Sender, type Stage } from './clients.ts';
import type { GroupPlan, Plan } from './plan.ts';
import { Tape } from './tape.ts';
import { Process, until, world } from './world/world.ts';

/** Every process of one run. */
export class Cast implements Stage {
  readonly plan: Plan;
  readonly history = new History();
  readonly tape = new Tape(this.history);
  readonly brokers: Brokers;
  readonly nameServer: string;
  readonly senders: Sender[] = [];
  readonly receivers: Receiver[] = [];
  /** How each group's new members order. */
  readonly orderings: Map<GroupPlan, Ordering>;
  isCalm = false;
  /** When the last fault that has a duration ends. */
  troubledUntilMs = 0;
  /** Calls of the operator that are under way. */
  errands = 0;
  readonly #operator = new Process('operator');
  readonly #admin: Admin;

  constructor(plan: Plan) {
    this.plan = plan;
    this.brokers = new Brokers(plan, this.tape);
    this.nameServer = this.brokers.nameServer;
    this.orderings = new Map(plan.groups.map((group) => [group, group.ordering]));
    this.#admin = new Admin({ nameServer: this.nameServer });
  }

  get liveSenders(): Sender[] {
    return this.senders.filter(({ isGone }) => !isGone);
  }

  get liveReceivers(): Receiver[] {
    return this.receivers.filter(({ isGone, isLeaving }) => !isGone && !isLeaving);
  }

  /** Starts a client for each that is gone. */
  replenish(): void {
    while (this.liveSenders.length < this.plan.producers) this.senders.push(new Sender(this));
    for (const [group, ordering] of this.orderings) {
      while (this.liveReceivers.filter((receiver) => receiver.group === group).length < group.members) {
        this.receivers.push(new Receiver(this, group, ordering));
      }
    }
  }

  /** Has the operator do something. Resolves to nothing if that was refused, or timed out. */
  async operate<Result>(errand: (admin: Admin) => Promise<Result>): Promise<Result | undefined> {
    let outcome: { result?: Result } | undefined;
    this.errands++;
    this.#operator.spawn(async () => {
      try {
        outcome = { result: await errand(this.#admin) };
      } catch (error) {
        if (!(error instanceof OrderMqError)) throw error;
        world.note('operator refused', error.code);
        outcome = {};
      }
    });
    await until(() => outcome !== undefined);
    this.errands--;
    return outcome!.result;
  }
}
