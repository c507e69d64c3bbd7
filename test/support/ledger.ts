import type { Handler, ReceivedMessage } from '../../src/index.ts';

/** Test messages are named for their key and their place in it: A1, A2, B1. */
export const named = (key: string, from: number, to: number): string[] =>
  Array.from({ length: to - from + 1 }, (_, index) => `${key}${from + index}`);

export const keyOfName = (name: string): string => name.replace(/\d+$/, '');

/** Keys that differ in letters alone: a, b, ..., z, ba, bb and so on. */
export const someKeys = (count: number): string[] =>
  Array.from({ length: count }, (_, index) =>
    index.toString(26).replace(/./g, (digit) => String.fromCharCode(97 + Number.parseInt(digit, 26))),
  );

/** The first message of every key, then the second of every key, and so on. */
export const interleaved = (keys: string[], from: number, to: number): string[] =>
  named('', from, to).flatMap((number) => keys.map((key) => key + number));

export const byKey = (names: string[]): Record<string, string[]> => {
  const groups: Record<string, string[]> = {};
  for (const name of names) (groups[keyOfName(name)] ??= []).push(name);
  return groups;
};

export interface Attempt {
  name: string;
  member: string;
  message: ReceivedMessage;
  startedAtMs: number;
}

/** Watches the handlers of a group from outside. */
export class Ledger {
  readonly attempts: Attempt[] = [];
  /** In the order they succeeded. */
  readonly done: string[] = [];
  /** Messages that started while another of their key was running. */
  readonly overlaps: string[] = [];
  mostAtOnce = 0;
  readonly #running: string[] = [];

  /** A handler that notes each call, and leaves the outcome to `work`. */
  handler(member: string, work?: (name: string, ...call: Parameters<Handler>) => unknown): Handler {
    return async (message, context) => {
      const name = message.body.toString();
      const key = keyOfName(name);
      if (this.#running.includes(key)) this.overlaps.push(name);
      this.attempts.push({ name, member, message, startedAtMs: Date.now() });
      this.mostAtOnce = Math.max(this.mostAtOnce, this.#running.push(key));
      try {
        await work?.(name, message, context);
        this.done.push(name);
      } finally {
        this.#running.splice(this.#running.indexOf(key), 1);
      }
    };
  }

  /** The names that were started, of one key or of all. */
  started(key?: string): string[] {
    return this.attempts
      .map(({ name }) => name)
      .filter((name) => key === undefined || keyOfName(name) === key);
  }

  attemptsAt(name: string): number[] {
    return this.attempts.filter((attempt) => attempt.name === name).map(({ message }) => message.attempt);
  }

  startedBy(member: string): string[] {
    return this.attempts.filter((attempt) => attempt.member === member).map(({ name }) => name);
  }
}

/** Something for a handler to wait on until the test lets it go. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  return { opened: new Promise<void>((resolve) => (open = resolve)), open };
}

export const whenAborted = (signal: AbortSignal): Promise<never> =>
  new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
