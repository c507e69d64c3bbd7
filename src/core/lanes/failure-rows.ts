import type { Failure } from '../groups/failure.ts';
import type { FailureRow } from '../records.ts';

/** Past this much text in one record errors are stored cut, so that no number of them outgrows the disk. */
const WHOLE_ERROR_CHARS_MAX = 131_072;
const CUT_ERROR_CHARS = 80;

/** Makes the failures of one record into rows, with each error's text once. */
export class FailureRows {
  readonly #places = new Map<string, number>();
  #chars = 0;

  get errors(): string[] | undefined {
    return this.#places.size > 0 ? [...this.#places.keys()] : undefined;
  }

  /** `storedError` is the text that a replay will know the lane by already, if any. */
  of({ state, attempts, nextTryAtMs, delayMs, error, crashed }: Failure, storedError?: string): FailureRow {
    const row: FailureRow = [state, attempts, nextTryAtMs, delayMs, null];
    if (error !== storedError) row[4] = this.#placeOf(error);
    if (crashed) row[5] = true;
    return row;
  }

  #placeOf(error: string): number {
    const isCut =
      this.#chars >= WHOLE_ERROR_CHARS_MAX && error.length > CUT_ERROR_CHARS && !this.#places.has(error);
    const text = isCut ? `${error.slice(0, CUT_ERROR_CHARS - 1)}…` : error;
    if (!this.#places.has(text)) {
      this.#places.set(text, this.#places.size);
      this.#chars += text.length;
    }
    return this.#places.get(text)!;
  }
}

export function failureOf(row: FailureRow, errors: readonly string[] = [], storedError = ''): Failure {
  const [state, attempts, nextTryAtMs, delayMs, place, crashed] = row;
  const failure = {
    state,
    attempts,
    error: place === null ? storedError : errors[place]!,
    nextTryAtMs,
    delayMs,
  };
  return crashed ? { ...failure, crashed } : failure;
}
