import { createHmac } from 'node:crypto';
import { type Fields, type OutgoingBody, piecesOf } from './frame.ts';

/** RocketMQ's ACL signature: HMAC-SHA1 of the other fields' values, in order of name, and the body. */
export function signatureOf(fields: Fields, body: OutgoingBody, secretKey: string): string {
  const hmac = createHmac('sha1', secretKey);
  for (const name of Object.keys(fields).sort()) {
    if (name !== 'Signature') hmac.update(fields[name] ?? '');
  }
  for (const piece of piecesOf(body)) hmac.update(piece);
  return hmac.digest('base64');
}
