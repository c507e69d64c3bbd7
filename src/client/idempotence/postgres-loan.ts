// A handler only borrows its transaction. Its statements pass through here one at a time, so that none is sent
// once the transaction has ended: it would commit by itself, or join another message's transaction.
import { messageOf, OrderMqError } from '../../model/errors.ts';
import { abortable, abortError } from '../transport/waiting.ts';
import { type PostgresClient, sqlStateOf } from './postgres-client.ts';

/**
 * A commit first runs a held cursor to its end, and this one fails. So until the store has closed it, the
 * server turns any COMMIT into a rollback, however that is spelled. It also goes with the transaction.
 */
const SEAL = `DECLARE ordermq_seal CURSOR WITH HOLD FOR SELECT current_setting('only_the_store_may_commit')`;
const UNSEAL = 'CLOSE ordermq_seal';
/** Fails if the seal is gone. */
const TOUCH_SEAL = 'MOVE 0 ordermq_seal';

/** The transaction is still open, but takes only a rollback. */
const IN_FAILED_TRANSACTION = '25P02';
const NO_SUCH_CURSOR = '34000';
/** ROLLBACK is also what going back to a savepoint reports. */
const MAY_END_TRANSACTION: ReadonlySet<unknown> = new Set(['COMMIT', 'ROLLBACK', 'PREPARE']);

/** A cursor or a stream, which talks to the connection itself. */
interface Submittable {
  submit: unknown;
  handleError(error: unknown, connection: unknown): void;
}

type Callback = (error: unknown, result?: unknown) => void;

export class Loan<Client extends PostgresClient> {
  /** What the handler gets. */
  readonly transaction: Client;
  readonly #client: Client;
  readonly #lost = new AbortController();
  #isOver = false;
  #lastTurn: Promise<unknown> = Promise.resolve();
  #turns = 0;
  /** Of the statement that has just failed. If the server is ending the session, this says why. */
  #failure: unknown;

  constructor(client: Client) {
    this.#client = client;
    const refuse = (): never => {
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        "A handler must leave its transaction's client to the store",
      );
    };
    const own = { query: (...args: unknown[]) => this.#query(args), release: refuse, end: refuse };
    this.transaction = new Proxy(client, {
      get: (_, name): unknown => Reflect.get(Object.hasOwn(own, name) ? own : client, name),
    });
  }

  /** Aborts when the transaction can no longer commit. */
  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  /**
   * Resolves once `handle` has, and all of its statements have run. Rejects as soon as the transaction is lost,
   * perhaps with the handler still running. Until then the session is never idle for `keepAliveMs`.
   */
  async during(handle: () => Promise<void>, signal: AbortSignal, keepAliveMs: number): Promise<void> {
    await this.#client.query(SEAL);
    if (signal.aborted) throw abortError(signal);
    const onAbort = (): void => this.#lost.abort(signal.reason);
    const onError = (cause: unknown): void => this.#lost.abort(connectionLost(this.#failure ?? cause));
    signal.addEventListener('abort', onAbort);
    this.#client.on('error', onError);
    const timer = setInterval(() => {
      if (this.#turns === 0) this.#inTurn(() => this.#checkSeal()).catch(() => {});
    }, keepAliveMs);
    try {
      const handled = handle().finally(() => {
        this.#isOver = true;
        return this.#lastTurn;
      });
      await abortable(handled, this.signal);
    } finally {
      clearInterval(timer);
      this.#client.off('error', onError);
      signal.removeEventListener('abort', onAbort);
    }
    await this.#client.query(UNSEAL).catch((error: unknown) => {
      if (sqlStateOf(error) === NO_SUCH_CURSOR) throw endedByHandler(error);
      if (sqlStateOf(error) !== IN_FAILED_TRANSACTION) throw error;
      throw new Error('PostgreSQL rolled the transaction back: a statement failed, and the handler went on');
    });
  }

  /** Takes all that `pg` does: a promise's arguments, a callback after them, or a submittable. */
  #query(args: unknown[]): unknown {
    const send = (): unknown => (this.#client.query as (...args: unknown[]) => unknown)(...args);
    const first = args[0] as (Partial<Submittable> & { callback?: unknown }) | undefined;
    if (typeof first?.submit === 'function') {
      const { connection } = this.#client as { connection?: unknown };
      // The client holds the check back until the submittable is done.
      const submit = (): Promise<void> => (send(), this.#checkSeal().catch(() => {}));
      this.#inTurn(submit).catch((error) => first.handleError?.(error, connection));
      return first;
    }
    const callback = (typeof args.at(-1) === 'function' ? args.pop() : first?.callback) as
      Callback | undefined;
    if (first?.callback) args[0] = { ...first, callback: undefined };
    const result = this.#inTurn(() => this.#run(send));
    if (!callback) return result;
    result.then((value) => callback(null, value), callback);
    return undefined;
  }

  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    if (this.#isOver && !this.signal.aborted) {
      const problem = "The handler's attempt has ended, and its transaction with it. Await every statement";
      return Promise.reject(new OrderMqError('CLOSED', problem));
    }
    this.#turns++;
    const turn = this.#lastTurn.then(() => (this.#throwIfLost(), work()));
    const leave = (): number => --this.#turns;
    this.#lastTurn = turn.then(leave, leave);
    return turn;
  }

  async #run(send: () => unknown): Promise<unknown> {
    let result: unknown;
    try {
      result = await send();
    } catch (error) {
      this.#failure = error;
      await this.#checkSeal();
      this.#failure = undefined;
      throw error;
    }
    const results = [result].flat() as { command?: unknown }[];
    if (results.some(({ command }) => MAY_END_TRANSACTION.has(command))) await this.#checkSeal();
    return result;
  }

  async #checkSeal(): Promise<void> {
    this.#throwIfLost();
    try {
      await this.#client.query(TOUCH_SEAL);
    } catch (error) {
      if (sqlStateOf(error) === IN_FAILED_TRANSACTION) return;
      const cause = this.#failure ?? error;
      this.#lost.abort(sqlStateOf(error) === NO_SUCH_CURSOR ? endedByHandler(cause) : connectionLost(cause));
      this.#throwIfLost();
    }
  }

  #throwIfLost(): void {
    if (this.signal.aborted) throw abortError(this.signal);
  }
}

function endedByHandler(cause: unknown): OrderMqError {
  return new OrderMqError(
    'CONFLICT',
    'The handler ended its transaction with COMMIT or ROLLBACK, so it was rolled back. Leave both to the store; for a part of the work, use a savepoint',
    { cause },
  );
}

export function connectionLost(cause: unknown): OrderMqError {
  const problem = `The connection to PostgreSQL was lost: ${messageOf(cause)}`;
  return new OrderMqError('UNAVAILABLE', problem, { cause });
}
