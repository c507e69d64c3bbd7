import type { Clock } from '../context.ts';

/** Stock clients send a heartbeat every 30 s, and one may be missed. */
const PRESENCE_MS = 65_000;
/** No client has this id. */
const BEFORE_RESTART = '';

/**
 * The stock broadcasting consumers of one topic. They commit nothing to the broker, so no gate can hold them.
 * One that vanishes without a goodbye counts for a while longer, since it may only be reconnecting.
 */
export class Broadcasters {
  readonly #clock: Clock;
  readonly #heardAtMs = new Map<string, number>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isEmpty(): boolean {
    return this.#heardAtMs.size === 0;
  }

  hearFrom(id: string): void {
    this.#heardAtMs.set(id, this.#clock.steadyMs());
  }

  /** After a restart, those that there were need time to be heard again. */
  expectSome(): void {
    this.hearFrom(BEFORE_RESTART);
  }

  noteLeft(id: string): void {
    this.#heardAtMs.delete(id);
  }

  tick(): void {
    for (const [id, heardAtMs] of this.#heardAtMs)
      if (this.#clock.steadyMs() - heardAtMs > PRESENCE_MS) this.noteLeft(id);
  }
}
