/** Calls a task after each SIGHUP. From its making on, that signal no longer ends the process. */
export class HangUps {
  #task: (() => unknown) | undefined;
  #isOwed = false;

  constructor() {
    process.on('SIGHUP', () => {
      if (this.#task) this.#task();
      else this.#isOwed = true;
    });
  }

  /** Resolves once the task has made up for the signals that came before it. */
  async answerWith(task: () => Promise<void>): Promise<void> {
    this.#task = task;
    if (this.#isOwed) await task();
  }
}
