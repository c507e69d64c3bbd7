import { BlockList, isIP } from 'node:net';
import * as z from 'zod';
import { OrderMqError, quote } from '../../model/errors.ts';
import { ownerOf } from '../../model/names.ts';

/**
 * On a topic: `read` its messages, `write` to it, or `admin`: those, and create, change and delete it.
 * On a group: `read` its state, `write`: that, and consume in it, or `admin`: those, and reset, skip, redrive
 * and delete.
 */
export type Right = 'read' | 'write' | 'admin';

/** By name, or by a prefix that ends in `*`: `{ orders: ['read', 'write'], 'audit-*': ['read'] }`. */
export type Rights = Readonly<Record<string, readonly Right[]>>;

export interface Account {
  accessKey: string;
  /** At least 8 characters. */
  secretKey: string;
  /** Works as well as `secretKey`, while clients are being moved to that. */
  previousSecretKey?: string | undefined;
  /** May do everything. */
  admin?: boolean | undefined;
  topics?: Rights | undefined;
  /** `write` on a group covers its retry and dead-letter topics. */
  groups?: Rights | undefined;
}

export interface TlsOptions {
  /** A PEM file: the broker's certificate, and then any intermediate ones. TLS shares the broker's port. */
  tlsCert?: string | undefined;
  /** A PEM file: the certificate's private key. */
  tlsKey?: string | undefined;
  /** `'optional'` takes plain text too, while clients are being moved over. Default: `'required'`. */
  tlsMode?: 'required' | 'optional' | undefined;
}

export interface SecurityOptions extends TlsOptions {
  /** With accounts, every request must be signed by one that has the right to make it. */
  accounts?: readonly Account[] | undefined;
  /** Allows a `host` other than loopback without accounts: whoever reaches the port may do everything. */
  insecure?: boolean | undefined;
}

/** What a running broker can change. */
export type Reloadable = Pick<SecurityOptions, 'accounts' | 'tlsCert' | 'tlsKey'>;

const rights = z
  .record(z.string(), z.array(z.enum(['read', 'write', 'admin'])).readonly())
  .check((context) => {
    for (const pattern of Object.keys(context.value)) {
      const message = problemWith(pattern);
      if (message) context.issues.push({ code: 'custom', path: [pattern], message, input: pattern });
    }
  });

function problemWith(pattern: string): string | undefined {
  if (!/^[^*]+$|^[^*]*\*$/.test(pattern)) return 'expected a name, or a prefix and then *';
  if (ownerOf(pattern) !== undefined) return 'retry and dead-letter topics go by the rights on their group';
  return undefined;
}

const account = z.strictObject({
  // A browser's log-in ends the name at a colon.
  accessKey: z.string().regex(/^[^\s:\p{C}]{1,255}$/u, 'expected a word without a colon'),
  secretKey: z.string().min(8),
  previousSecretKey: z.string().min(8).optional(),
  admin: z.boolean().optional(),
  topics: rights.optional(),
  groups: rights.optional(),
});

export const SECURITY_SHAPE = {
  accounts: z
    .array(account)
    .min(1, 'expected an account; to have none, start without the setting')
    .refine(
      (accounts) => new Set(accounts.map(({ accessKey }) => accessKey)).size === accounts.length,
      'two have the same accessKey',
    )
    .readonly()
    .optional(),
  insecure: z.boolean().default(false),
  tlsCert: z.string().min(1).optional(),
  tlsKey: z.string().min(1).optional(),
  tlsMode: z.enum(['required', 'optional']).optional(),
};

const RELOADABLE = z
  .strictObject(SECURITY_SHAPE)
  .pick({ accounts: true, tlsCert: true, tlsKey: true })
  .partial();

/** Neither accounts nor TLS can be turned on or off, so a file that has lost a line never opens the broker. */
export function toReloaded(current: SecurityOptions, changes: Reloadable): SecurityOptions {
  const next = { ...current, ...parseSettings(RELOADABLE, changes) };
  for (const name of RELOADABLE.keyof().options) {
    if (!next[name] === !current[name]) continue;
    const problem = `A reload cannot ${next[name] ? 'add' : 'remove'} the setting ${name}: that takes a restart`;
    throw new OrderMqError('INVALID_ARGUMENT', problem);
  }
  return next;
}

export function parseSettings<Schema extends z.ZodType>(schema: Schema, options: unknown): z.output<Schema> {
  const parsed = schema.safeParse(options);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.map(({ path, message }) => [...path, message].join(': '));
  throw new OrderMqError('INVALID_ARGUMENT', `Bad broker settings. ${problems.join('; ')}`);
}

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

/** Any name but `localhost` could lead anywhere. */
export function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family ? LOOPBACK.check(host, family === 4 ? 'ipv4' : 'ipv6') : host.toLowerCase() === 'localhost';
}

export function checkSecurity(settings: SecurityOptions & { host: string }): void {
  const { host, accounts, insecure, tlsCert, tlsKey, tlsMode } = settings;
  if ((tlsCert ?? tlsKey ?? tlsMode) && !(tlsCert && tlsKey)) {
    throw new OrderMqError('INVALID_ARGUMENT', 'TLS needs both tlsCert (--tls-cert) and tlsKey (--tls-key)');
  }
  if (accounts || insecure || isLoopback(host)) return;
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `On ${quote(host)}, other machines could read and delete everything. Set accounts, or allow that with the setting insecure (--insecure)`,
  );
}
