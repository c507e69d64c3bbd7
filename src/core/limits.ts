import { OrderMqError } from '../protocol/errors.ts';

/** How much of each thing one shard takes. Each bounds memory, and is set well above real use. */
export const SHARD_LIMITS = {
  topics: 50_000,
  queues: 500_000,
  groups: 10_000,
  subscriptions: 100_000,
  'members of a group': 10_000,
  producers: 100_000,
  'delayed messages': 1_000_000,
  'resize gates of a topic': 512,
} as const;

/** Refuses to go past a limit. `count` includes what is being added. */
export function checkLimit(what: keyof typeof SHARD_LIMITS, count: number): void {
  if (count <= SHARD_LIMITS[what]) return;
  throw new OrderMqError('LIMIT_EXCEEDED', `The broker is at its limit of ${SHARD_LIMITS[what]} ${what}`);
}
