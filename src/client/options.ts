import type { ConnectionOptions } from 'node:tls';
import { OrderMqError, quote } from '../model/errors.ts';
import { refusal } from '../model/refusals.ts';

/** What every client takes. */
export interface ClientOptions {
  /** `'host'`, `'host:port'` or `'a:9876;b:9876'`. Default: `NAMESRV_ADDR`, else `127.0.0.1:9876`. */
  nameServer?: string | undefined;
  /** Signs every request, as RocketMQ's ACL expects. */
  credentials?: { accessKey: string; secretKey: string } | undefined;
  /** `true`, or options for `tls.connect`, such as `ca`. The server's certificate is verified. */
  tls?: boolean | ConnectionOptions | undefined;
  /** @internal Where to connect for a broker's address. The console reaches its own broker directly. */
  redirect?: ((address: string) => string) | undefined;
}

/** What every call that waits takes. */
export interface WaitOptions {
  /** Ends the wait with an `ABORTED` error. */
  signal?: AbortSignal | undefined;
}

/** The longest delay that a timer can hold. */
export const TIMER_MS_MAX = 2 ** 31 - 1;

/** For settings that `null` removes, which is also what JSON would make of `Infinity` and `NaN`. */
export function checkDurations(settings: Record<string, number | null | undefined>): void {
  for (const [name, value] of Object.entries(settings))
    if (value !== undefined && value !== null) checkInteger(name, value, 1);
}

export function checkInteger(name: string, value: unknown, min: number, max?: number): number {
  const isInRange = typeof value === 'number' && value >= min && value <= (max ?? Infinity);
  if (isInRange && Number.isSafeInteger(value)) return value;
  throw refusal({ code: 'OUT_OF_RANGE', name, value: String(value), min, max });
}

/** A text such as `'false'` must pass for neither. Absent is false. */
export function checkBoolean(name: string, value: unknown = false): boolean {
  if (typeof value === 'boolean') return value;
  throw new OrderMqError('INVALID_ARGUMENT', `${name} must be true or false, not ${quote(String(value))}`);
}

/** Left to the signing, a wrong value would be shown in the error. */
export function checkCredentials({ credentials }: ClientOptions): void {
  if (!credentials) return;
  if (![credentials.accessKey, credentials.secretKey].every((key) => typeof key === 'string' && key)) {
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      'credentials must have an accessKey and a secretKey, both text',
    );
  }
  checkOptionNames('credentials', credentials, { accessKey: true, secretKey: true });
}

/** Lists the options of a call. It does not compile if one is missing, or is none. */
export type OptionNames<Options> = Readonly<Record<keyof Options, true>>;

export const CLIENT_OPTIONS: OptionNames<ClientOptions> = {
  nameServer: true,
  credentials: true,
  tls: true,
  redirect: true,
};

/** An option that is ignored makes a call do something else than was asked, often to more messages. */
export function checkOptionNames(
  call: string,
  options: unknown,
  known: Readonly<Record<string, true>>,
): void {
  if (typeof options !== 'object' || options === null) {
    throw new OrderMqError('INVALID_ARGUMENT', `${call} takes an object, not ${quote(String(options))}`);
  }
  // It serves as `{ signal }`.
  if (options instanceof AbortController && Object.hasOwn(known, 'signal')) return;
  for (const name in options) {
    if (Object.hasOwn(known, name) || (options as Record<string, unknown>)[name] === undefined) continue;
    const names = Object.keys(known).filter((option) => option !== 'redirect');
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      `${call} does not know ${quote(name)}. It takes ${names.join(', ')}`,
    );
  }
}
