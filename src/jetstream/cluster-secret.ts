// Whoever may read the bucket may also write the logs, so a secret that is kept there gives nobody more power.
import { randomBytes } from 'node:crypto';
import { OrderMqError } from '../model/errors.ts';
import type { Registry } from './registry.ts';

const KEY = 'secret';
const SECRET_BYTES = 32;

/** Of brokers that start together, the first to write wins. */
export async function ensureSecret(registry: Registry): Promise<void> {
  if (!registry.get(KEY)) await registry.replace(KEY, 0, randomBytes(SECRET_BYTES).toString('base64'));
}

export function secretIn(registry: Registry): string {
  const secret = registry.get(KEY)?.value;
  if (typeof secret === 'string' && secret.length >= SECRET_BYTES) return secret;
  const problem = `The key "${KEY}" in the bucket must hold a JSON string of at least ${SECRET_BYTES} characters`;
  throw new OrderMqError('UNAVAILABLE', problem, { retryable: false });
}
