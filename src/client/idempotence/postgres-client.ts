import { OrderMqError } from '../../model/errors.ts';

/** The part of `pg`'s `PoolClient` that the store uses. */
export interface PostgresClient {
  query(
    text: string,
    values?: unknown[],
  ): Promise<{ command: string; rowCount: number | null; rows: unknown[] }>;
  release(destroy?: boolean): void;
  on(event: 'error', listener: (error: Error) => void): unknown;
  off(event: 'error', listener: (error: Error) => void): unknown;
}

/** The part of `pg`'s `Pool` that the store uses. */
export interface PostgresPool<Client extends PostgresClient> {
  connect(): Promise<Client>;
  /** Never called. `pg` has this overload, and TypeScript infers `Client` only if the two line up. */
  connect(callback: never): void;
}

/** The server's code for an error, such as `42501`. */
export function sqlStateOf(error: unknown): unknown {
  return (error as { code?: unknown } | undefined)?.code;
}

export const INSUFFICIENT_PRIVILEGE = '42501';

export function quoteTableName(name: unknown): string {
  if (typeof name !== 'string' || !/^([^.\0]+\.)?[^.\0]+$/.test(name)) {
    throw new OrderMqError(
      'INVALID_ARGUMENT',
      'table must be a name, or a schema and a name with a dot between',
    );
  }
  return `"${name.replaceAll('"', '""').replace('.', '"."')}"`;
}
