import { type ErrorCode, OrderMqError } from '../index.ts';

/** The command was written wrongly, as opposed to having failed. */
export class UsageError extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function isRefusal(error: unknown, ...codes: ErrorCode[]): boolean {
  return error instanceof OrderMqError && codes.includes(error.code);
}

/** Turns the refusals that are expected into `undefined`. */
export function unlessRefused<T>(answer: Promise<T>, ...codes: ErrorCode[]): Promise<T | undefined> {
  return answer.catch((error: unknown) => {
    if (isRefusal(error, ...codes)) return undefined;
    throw error;
  });
}
