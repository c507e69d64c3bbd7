import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { checkServerIdentity, createSecureContext } from 'node:tls';
import { messageOf, OrderMqError, quote } from '../../model/errors.ts';
import type { TlsOptions } from './settings.ts';

export interface Tls {
  readonly cert: Buffer;
  readonly key: Buffer;
  /** The first in `cert`: the broker's own. */
  readonly certificate: X509Certificate;
  readonly isRequired: boolean;
}

export async function loadTls({ tlsCert, tlsKey, tlsMode }: TlsOptions): Promise<Tls | undefined> {
  if (tlsCert === undefined || tlsKey === undefined) return undefined;
  const cert = await read('tlsCert', tlsCert, 'CERTIFICATE');
  const key = await read('tlsKey', tlsKey, 'PRIVATE KEY');
  try {
    createSecureContext({ cert, key });
    const certificate = new X509Certificate(cert);
    // OpenSSL compares the two only if they are of one algorithm.
    if (!certificate.checkPrivateKey(createPrivateKey(key)))
      throw new Error("the key is another certificate's");
    return { cert, key, certificate, isRequired: tlsMode !== 'optional' };
  } catch (error) {
    const problem = `tlsCert and tlsKey must be a certificate and its unencrypted key, in PEM`;
    throw new OrderMqError('INVALID_ARGUMENT', `${problem}: ${messageOf(error)}`);
  }
}

export function checkIsValidNow({ certificate: { validFrom, validTo } }: Tls): void {
  if (Date.parse(validFrom) <= Date.now() && Date.now() <= Date.parse(validTo)) return;
  throw new OrderMqError('INVALID_ARGUMENT', `The certificate is valid only from ${validFrom} to ${validTo}`);
}

/** Open connections would hide the mistake, until each client has to connect again. */
export function checkStillNames(host: string, before: Tls, after: Tls): void {
  const isNamedBy = ({ certificate }: Tls): boolean =>
    !checkServerIdentity(host, certificate.toLegacyObject());
  if (isNamedBy(after) || !isNamedBy(before)) return;
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `The certificate does not name ${quote(host)}, which is advertised`,
  );
}

/** For clients that insist on TLS and verify nothing, as RocketMQ's do. It encrypts, and proves nothing. */
export async function makeCertificate(): Promise<{ cert: string; key: string }> {
  const { generate } = await import('selfsigned');
  const { cert, private: key } = await generate([{ name: 'commonName', value: 'ordermq' }], {
    keyType: 'ec',
    algorithm: 'sha256',
    notAfterDate: new Date('2049-12-31'),
  });
  return { cert, key };
}

/** The error leaves out the path, in case someone gave the key itself for it. */
async function read(setting: string, path: string, label: string): Promise<Buffer> {
  const file = `the file that ${setting} names`;
  const bytes = await readFile(path).catch(({ code }: NodeJS.ErrnoException) => {
    throw new OrderMqError('INVALID_ARGUMENT', `Cannot read ${file}: ${code}`);
  });
  // PEM is ASCII, so this also reads the UTF-16 that Windows PowerShell saves, in either byte order.
  const text = Buffer.from(bytes.filter((byte) => byte > 0 && byte < 0x80));
  if (text.includes(`${label}-----`)) return text;
  const problem = bytes.length === 0 ? 'is empty' : `holds no ${label.toLowerCase()} in PEM`;
  throw new OrderMqError('INVALID_ARGUMENT', `Cannot use ${file}: it ${problem}`);
}
