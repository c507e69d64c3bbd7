import { createHmac } from 'node:crypto';
import type { Fields } from './frame.ts';

/** RocketMQ's ACL signature: HMAC-SHA1 of the other fields' values, in order of name, and the body. */
export function signatureOf(fields: Fields, body: Buffer, secretKey: string): string {
  const hmac = createHmac('sha1', secretKey);
  for (const name of Object.keys(fields).sort()) {
    if (name !== 'Signature') hmac.update(fields[name] ?? '');
  }
  return hmac.update(body).digest('base64');
}
