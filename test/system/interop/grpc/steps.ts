// The load of these tests: each key has numbered steps, and a message's body is "<key> <step>".
import pLimit from 'p-limit';

const SENDS_AT_ONCE = 8;

export const range = (count: number) => Array.from({ length: count }, (_, n) => n);
export const keysOf = (count: number) => range(count).map((n) => `order-${n}`);

/** Sends keys side by side, and each step of a key once the one before it is acknowledged. */
export async function sendSteps(
  send: (message: { key: string; body: string }) => Promise<unknown>,
  keys: string[],
  steps: number[],
): Promise<void> {
  const limit = pLimit(SENDS_AT_ONCE);
  for (const step of steps) await limit.map(keys, (key) => send({ key, body: `${key} ${step}` }));
}

/** What a group's listeners have finished. */
export class Ledger {
  readonly #steps = new Map<string, number[]>();
  #changedAtMs = 0;

  readonly record = ({ body }: { body: string | Buffer }): void => {
    const [key, step] = body.toString().split(' ');
    this.#steps.set(key, [...this.stepsOf(key), Number(step)]);
    this.#changedAtMs = Date.now();
  };

  stepsOf(key: string): number[] {
    return this.#steps.get(key) ?? [];
  }

  /** Those of `keys` that lack one of their first `count` steps. */
  unfinished(keys: string[], count: number): string[] {
    return keys.filter((key) => range(count).some((step) => !this.stepsOf(key).includes(step)));
  }

  /** The keys that skipped a step or went back. Delivery is at least once, so the latest step may come again. */
  outOfOrder(): string[] {
    return [...this.#steps].flatMap(([key, steps]) =>
      steps.every((step, index) => step === steps[index - 1] || step === (steps[index - 1] ?? -1) + 1)
        ? []
        : `${key}: ${steps.join(' ')}`,
    );
  }

  /** Whether `keys` are finished, or most of them are and nothing has happened for `quietMs`. */
  isSettled(keys: string[], count: number, quietMs: number): boolean {
    const left = this.unfinished(keys, count).length;
    return left === 0 || (left < keys.length / 2 && Date.now() - this.#changedAtMs > quietMs);
  }
}
