// The bundle has these in place of the globals that they are named after.
import { type Task, world } from './world.ts';

class Timer {
  #task!: Task;
  readonly #callback: () => void;
  readonly #delayMs: number;
  readonly #repeats: boolean;

  constructor(callback: () => void, delayMs = 1, repeats = false) {
    this.#callback = callback;
    this.#delayMs = delayMs >= 1 && delayMs < 2 ** 31 ? Math.trunc(delayMs) : 1;
    this.#repeats = repeats;
    this.refresh();
  }

  refresh(): this {
    if (this.#task) this.clear();
    this.#task = world.current.after(this.#delayMs, () => {
      if (this.#repeats) this.refresh();
      this.#callback();
    });
    return this;
  }

  unref(): this {
    return this;
  }

  clear(): void {
    this.#task.run = undefined;
  }
}

const startTimeout = (callback: () => void, delayMs?: number) => new Timer(callback, delayMs);
const startInterval = (callback: () => void, delayMs?: number) => new Timer(callback, delayMs, true);
const clear = (timer: Timer | undefined) => timer?.clear();
const immediately = (callback: () => void) => world.current.after(0.05, callback);
const nextTick = (callback: () => void) => world.nextTick(callback);
const wallMs = () => Math.floor(world.current.wallOriginMs + world.nowMs);
const steadyMs = () => world.nowMs;
const random = () => world.random.fraction();

export {
  clear as clearInterval,
  clear as clearTimeout,
  immediately as setImmediate,
  nextTick as 'process.nextTick',
  random as 'Math.random',
  startInterval as setInterval,
  startTimeout as setTimeout,
  steadyMs as 'performance.now',
  wallMs as 'Date.now',
};
