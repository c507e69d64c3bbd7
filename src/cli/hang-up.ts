import { closeSync } from 'node:fs';
import { isatty } from 'node:tty';

const TERMINAL_CHECK_MS = 250;
/** A closing terminal may send its signal a moment before it goes, or a moment after. */
const CLOSING_MS = 2000;

/** Tells the two meanings of SIGHUP apart. From its making on, that signal no longer ends the process. */
export class HangUps {
  readonly #terminalClosed = new AbortController();
  #task: (() => unknown) | undefined;
  #signalledAtMs: number | undefined;

  constructor() {
    process.on('SIGHUP', () => {
      this.#signalledAtMs = performance.now();
      this.#task?.();
    });
    const terminals = [0, 1, 2].filter(isatty);
    if (terminals.length > 0) this.#watch(terminals);
  }

  /** Aborts if a signal comes as the terminal goes. A job that has outlived its terminal can still be reloaded. */
  get terminalClosed(): AbortSignal {
    return this.#terminalClosed.signal;
  }

  /** Calls the task after each signal. Resolves once it has made up for those that came before it. */
  async answerWith(task: () => Promise<void>): Promise<void> {
    this.#task = task;
    if (this.#signalledAtMs !== undefined) await task();
  }

  #watch(terminals: readonly number[]): void {
    // As it exits, Node puts back the modes of each terminal that is still open, and aborts if that one is gone.
    process.on('exit', () => terminals.filter((fd) => !isatty(fd)).forEach((fd) => closeSync(fd)));
    let goneAtMs: number | undefined;
    const timer = setInterval(() => {
      if (terminals.every(isatty)) return;
      goneAtMs ??= performance.now();
      if (Math.abs(goneAtMs - (this.#signalledAtMs ?? Infinity)) < CLOSING_MS) this.#terminalClosed.abort();
      if (performance.now() - goneAtMs > CLOSING_MS) clearInterval(timer);
    }, TERMINAL_CHECK_MS).unref();
  }
}
