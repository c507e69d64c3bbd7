import { randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { generate } from 'selfsigned';

/** A new authority, and a server's certificate from it, as PEM files in `dir`. */
export async function writeCertificates(dir: string, ip = '127.0.0.1', serverOptions = {}) {
  const common = {
    keyType: 'ec',
    algorithm: 'sha256',
    notBeforeDate: new Date(Date.now() - 60_000),
  } as const;
  const authority = await generate([{ name: 'commonName', value: `Test authority ${randomUUID()}` }], {
    ...common,
    extensions: [{ name: 'basicConstraints', cA: true, critical: true }],
  });
  const server = await generate([{ name: 'commonName', value: 'Test broker' }], {
    ...common,
    ...serverOptions,
    ca: { key: authority.private, cert: authority.cert },
    extensions: [{ name: 'subjectAltName', altNames: [{ type: 7, ip }] }],
  });
  const [caFile, tlsCert, tlsKey] = ['ca', 'cert', 'key'].map((name) => join(dir, `${name}.pem`));
  await writeFile(caFile, authority.cert);
  await writeFile(tlsCert, server.cert);
  await writeFile(tlsKey, server.private);
  return { ca: authority.cert, caFile, settings: { tlsCert, tlsKey } };
}
