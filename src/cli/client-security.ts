// How the client commands prove who they are, and whom they trust. Other users can see a command line, so no
// flag takes a secret.
import { createReadStream } from 'node:fs';
import { text as textOf } from 'node:stream/consumers';
import type { Command } from 'commander';
import type { ClientOptions } from '../index.ts';
import { messageOf, UsageError } from './errors.ts';
import { toUtf8 } from './input/encoding.ts';
import { quote } from './text.ts';
import { parseBoolean } from './values.ts';

export interface SecurityFlags {
  readonly tls?: boolean;
  readonly tlsCa?: string;
}

export const CLIENT_VARIABLES = ['ORDERMQ_ACCESS_KEY', 'ORDERMQ_SECRET_KEY', 'ORDERMQ_TLS', 'ORDERMQ_TLS_CA'];

export function addSecurityFlags(program: Command): void {
  program
    .option('--tls', 'reach the broker over TLS, and verify its certificate (ORDERMQ_TLS)')
    .option('--tls-ca <file>', 'the same, trusting only the authorities in this PEM file (ORDERMQ_TLS_CA)')
    .addHelpText('after', '\nFor a broker with accounts, set ORDERMQ_ACCESS_KEY and ORDERMQ_SECRET_KEY.')
    .hook('preAction', (_, command) => {
      const { tls, tlsCa } = program.opts<SecurityFlags>();
      if (command.name() === 'serve' && (tls || tlsCa))
        throw new UsageError('--tls and --tls-ca are for clients. A broker takes --tls-cert and --tls-key');
    });
}

export async function securityOptions(
  flags: SecurityFlags,
): Promise<Pick<ClientOptions, 'credentials' | 'tls'>> {
  const { ORDERMQ_ACCESS_KEY: accessKey, ORDERMQ_SECRET_KEY: secretKey, ORDERMQ_TLS_CA } = process.env;
  if (!accessKey !== !secretKey) throw new UsageError('Set both ORDERMQ_ACCESS_KEY and ORDERMQ_SECRET_KEY');
  const caFile = flags.tlsCa ?? (ORDERMQ_TLS_CA || undefined);
  return {
    credentials: accessKey && secretKey ? { accessKey, secretKey } : undefined,
    tls: caFile === undefined ? (flags.tls ?? isTlsInEnvironment()) : { ca: await readAuthorities(caFile) },
  };
}

function isTlsInEnvironment(): boolean {
  try {
    return parseBoolean(process.env.ORDERMQ_TLS || 'false');
  } catch (error) {
    throw new UsageError(`ORDERMQ_TLS is wrong. ${messageOf(error)}`);
  }
}

async function readAuthorities(path: string): Promise<string> {
  const text = await textOf(toUtf8(createReadStream(path))).catch((error: unknown) => {
    throw new UsageError(`Cannot read the authorities in ${quote(path)}: ${messageOf(error)}`);
  });
  // Node takes an empty list for no list, and would trust its own authorities.
  if (!text.includes('CERTIFICATE-----')) throw new UsageError(`${quote(path)} holds no certificate in PEM`);
  return text;
}
