/** Wakes the one loop that waits on it. A call while the loop is busy ends its next wait at once. */
export class Wakeup {
  #isDue = false;
  #endWait: (() => void) | undefined;

  readonly notify = (): void => {
    if (this.#endWait) this.#endWait();
    else this.#isDue = true;
  };

  wait(timeoutMs?: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = timeoutMs === undefined ? undefined : setTimeout(this.notify, Math.max(0, timeoutMs));
      this.#endWait = () => {
        clearTimeout(timer);
        this.#endWait = undefined;
        this.#isDue = false;
        resolve();
      };
      if (this.#isDue) this.#endWait();
    });
  }
}
