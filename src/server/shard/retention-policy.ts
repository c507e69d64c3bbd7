// When a segment is due, and when enough of it is free.
import type { Keeping, Needs } from '../../core/messages/retention.ts';
import type { Shard } from './shard.ts';

/** A segment is rewritten around its needed messages once they take up no more than this share of it. */
const NEEDED_FRACTION_MAX = 0.5;

export function isOld({ settings, clock }: Shard, storedAtMs: number): boolean {
  return storedAtMs <= clock.wallMs() - settings.retentionMs;
}

/**
 * What must stay of a segment whose newest message is from this time, or nothing if it is not due. The operator
 * chose the age and the size. Nobody chose that the disk would fill, so that is no reason to lose a message.
 */
export function keepingOf(shard: Shard, storedAtMs: number): Keeping | undefined {
  const { store, space, settings } = shard;
  const isPastRetention = isOld(shard, storedAtMs) || store.sizeBytes > (settings.retentionBytes ?? Infinity);
  if (!isPastRetention && !space.isUnderPressure) return undefined;
  if (settings.dropUnfinished) return 'nothing';
  return isPastRetention ? 'unfinished' : 'unread';
}

export function isMostlyFree({ sizeBytes }: Needs, fileBytes: number): boolean {
  return sizeBytes <= fileBytes * NEEDED_FRACTION_MAX;
}
