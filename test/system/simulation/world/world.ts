import { createHash } from 'node:crypto';
import { nextTick } from 'node:process';
import Heap from 'tinyqueue';
import { Random } from './random.ts';

const EPOCH_MS = Date.UTC(2030, 0, 1);

export interface Task {
  atMs: number;
  readonly serial: number;
  readonly process: Process;
  /** Absent once it is cancelled. */
  run: (() => void) | undefined;
}

/** The world that is running. The stand-ins for Node's timers and sockets find it here. */
export let world: World;

/**
 * Runs the tasks of all simulated processes, one at a time and in simulated time. Processes share no promise,
 * and a task's promises run dry before the next task, so whatever code runs belongs to `current`.
 */
export class World {
  nowMs = 0;
  /** The process that decides on faults, and suffers none. */
  readonly director: Process;
  current: Process;
  readonly seed: number;
  readonly random: Random;
  /** How often each kind of thing has happened. */
  readonly counts: Record<string, number> = {};
  /** What went wrong, besides what the history shows. */
  readonly problems: { rule: string; detail: string }[] = [];
  readonly isTracing: boolean;
  readonly #onTrace: ((line: string) => void) | undefined;
  readonly #digest = createHash('sha256');
  readonly #tasks = new Heap<Task>([], (a, b) => a.atMs - b.atMs || a.serial - b.serial);
  readonly #ticks: (() => void)[] = [];
  #serial = 0;

  constructor(seed: number, onTrace?: (line: string) => void) {
    this.seed = seed;
    this.random = new Random(seed);
    this.#onTrace = onTrace;
    this.isTracing = onTrace !== undefined;
    this.current = this.director = new Process('director');
    // oxlint-disable-next-line typescript/no-this-alias
    world = this;
  }

  /** Of all that was noted, and of how many tasks there were. */
  get digest(): string {
    return this.#digest.copy().update(String(this.#serial)).digest('hex');
  }

  note(kind: string, detail = ''): void {
    this.counts[kind] = (this.counts[kind] ?? 0) + 1;
    this.#digest.update(`${this.#serial} ${kind} ${detail}`);
    this.trace(`${kind} ${detail}`);
  }

  /** For detail that is worked out only when someone reads it. */
  trace(text: string): void {
    this.#onTrace?.(`${this.nowMs.toFixed(2).padStart(9)} ${this.current.name.padEnd(12)} ${text}`);
  }

  complain(rule: string, detail: string): void {
    this.note('problem', rule);
    this.trace(detail);
    this.problems.push({ rule, detail });
  }

  schedule(process: Process, atMs: number, run: () => void): Task {
    const task = { atMs, serial: ++this.#serial, process, run };
    this.#tasks.push(task);
    return task;
  }

  nextTick(run: () => void): void {
    this.#ticks.push(run);
  }

  /** The living processes that still have something to do. */
  busyProcesses(): Set<Process> {
    return new Set(
      this.#tasks.data.filter((task) => task.run && task.process.isAlive).map((task) => task.process),
    );
  }

  /** Until `direct` has ended, or something has gone wrong. */
  async run(direct: () => Promise<void>): Promise<void> {
    let isOver = false;
    this.director.spawn(() => direct().finally(() => (isOver = true)));
    while (!isOver && this.problems.length === 0) {
      const run = this.#ticks.shift() ?? this.#nextTask();
      if (!this.current.isAlive) continue;
      try {
        run();
      } catch (error) {
        this.complain('exception', stackOf(error));
      }
      // Node runs a tick that a promise asked for only when no promise is left to run.
      await new Promise((resolve) => nextTick(resolve));
    }
  }

  #nextTask(): () => void {
    for (;;) {
      const task = this.#tasks.pop()!;
      if (!task.run || !task.process.isAlive) continue;
      this.nowMs = task.atMs;
      if (task.process.frozenUntilMs <= this.nowMs) {
        this.current = task.process;
        return task.run;
      }
      task.atMs = task.process.frozenUntilMs;
      this.#tasks.push(task);
    }
  }
}

export class Process {
  readonly name: string;
  isAlive = true;
  frozenUntilMs = 0;
  /** What its wall clock showed when the world began. */
  wallOriginMs = EPOCH_MS;

  constructor(name: string) {
    this.name = name;
  }

  after(delayMs: number, run: () => void): Task {
    return world.schedule(this, world.nowMs + delayMs, run);
  }

  spawn(work: () => Promise<unknown>): void {
    this.after(0, () => void work().catch((error: unknown) => world.complain('exception', stackOf(error))));
  }
}

export function sleep(delayMs: number): Promise<void> {
  return new Promise((resolve) => world.current.after(delayMs, resolve));
}

/** False if the time runs out first. */
export async function until(condition: () => boolean, timeoutMs = Infinity): Promise<boolean> {
  const deadlineMs = world.nowMs + timeoutMs;
  while (!condition() && world.nowMs < deadlineMs) await sleep(25);
  return condition();
}

export const stackOf = (error: unknown) => (error instanceof Error && error.stack) || String(error);
