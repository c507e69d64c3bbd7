import { hasCode, OrderMqError } from '../../model/errors.ts';
import { ID_CHARS } from '../../model/relayed-send.ts';
import { PATIENCE_MS } from '../producer/channel.ts';
import type { Producer, RelayProducer } from '../producer/producer.ts';
import { call } from '../transport/call.ts';
import type { Shard } from '../transport/route.ts';
import type { OutboxRow } from './session.ts';

const PATIENCE = { timeoutMs: PATIENCE_MS };

/** One term's way to the brokers: the relay's half of `model/relayed-send.ts`. */
export class RelayLink {
  readonly #current: { readonly outbox: string; readonly term: string; round: number };
  readonly #producer: RelayProducer;
  #shards: Shard[] = [];
  #isSettled = false;

  constructor(producer: Producer, outbox: string, term: string) {
    this.#current = { outbox, term, round: 0 };
    this.#producer = producer.forRelay(this.#current);
  }

  /** Fences off other terms, and returns the ids that they stored last. A row may have gone to any shard. */
  async open(): Promise<string[]> {
    const { remoting } = this.#producer;
    const { outbox, term } = this.#current;
    this.#shards = await remoting.shards().catch((error: unknown) => {
      throw hasCode(error, 'UNSUPPORTED') ? notOnRocketMq() : error;
    });
    if (this.#shards.length === 0) throw new OrderMqError('UNAVAILABLE', 'The name server lists no broker');
    if (!this.#shards.every(({ isOrderMq }) => isOrderMq)) throw notOnRocketMq();
    const answers = await Promise.all(
      this.#shards.map(async (shard) =>
        call(remoting.connectionTo(shard), 'openOutbox', { outbox, term }, PATIENCE),
      ),
    );
    return answers.flatMap(({ ids }) => ids.match(new RegExp(`.{${ID_CHARS}}`, 'g')) ?? []);
  }

  /**
   * A round. All that was stored before must be deleted by now. The sends are made in one stretch, so one that
   * fails takes the rest of its key with it.
   */
  send(rows: readonly OutboxRow[]): Promise<PromiseSettledResult<unknown>[]> {
    this.#current.round++;
    this.#isSettled = false;
    return Promise.allSettled(rows.map(({ message, id }) => this.#producer.send(message, id)));
  }

  /** Says that all that was stored is deleted. It only frees the shards' memory, so it may fail. */
  async settle(): Promise<void> {
    if (this.#isSettled) return;
    this.#isSettled = true;
    const next = { ...this.#current, round: ++this.#current.round };
    const { remoting } = this.#producer;
    await Promise.allSettled(
      this.#shards.map(async (shard) => call(remoting.connectionTo(shard), 'settleOutbox', next, PATIENCE)),
    );
  }

  /** Once `signal` aborts, unfinished sends fail. */
  close(signal: AbortSignal): Promise<void> {
    return this.#producer.close({ signal });
  }
}

function notOnRocketMq(): OrderMqError {
  const problem = 'PostgresOutbox needs an ordermq broker: RocketMQ cannot store each row exactly once';
  return new OrderMqError('UNSUPPORTED', problem);
}
