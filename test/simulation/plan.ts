import type { BrokerOptions } from '../../src/server/settings.ts';
import type { Random } from './world/random.ts';

export const TOPIC = 'orders';

const FAULTS = [
  'power loss',
  'broker kill',
  'broker restart',
  'broker freeze',
  'disk error',
  'disk full',
  'disk stall',
  'clock jump',
  'cut connection',
  'lost replies',
  'late packets',
  'partition',
  'consumer freeze',
  'consumer kill',
  'producer freeze',
  'producer kill',
] as const;

const OPERATIONS = [
  'resize',
  'reset',
  'switch ordering',
  'consumer restart',
  'pause',
  'skip',
  'redrive',
  'inspect',
] as const;

export type Fault = (typeof FAULTS)[number];
export type Operation = (typeof OPERATIONS)[number];
export type Plan = ReturnType<typeof makePlan>;
export type GroupPlan = Plan['groups'][number];

/** Each seed leaves most features out, since a run that has them all is too busy to go deep into any. */
export function makePlan(random: Random) {
  const some = <Item>(items: readonly Item[], share: number) => items.filter(() => random.chance(share));
  const isGlobal = random.chance(0.08);
  const flush = random.chance(0.1) ? 'async' : 'sync';
  const faults = some(FAULTS, random.pick([0, 0.15, 0.15, 0.3, 0.3, 0.6]));
  const operations = some(OPERATIONS, random.pick([0.2, 0.5])).filter(
    (name) => name !== 'resize' || !isGlobal,
  );
  return {
    durationMs: random.pick([600, 1200, 2500]),
    faults,
    /** `flush: 'async'` may then lose what was acknowledged. The broker must still start, and groups go on. */
    mayLoseTail: flush === 'async' && (faults.includes('power loss') || faults.includes('disk error')),
    operations,
    disturbances: random.integer(3, 14),
    hasStandby: random.chance(0.2),
    networkLatencyMs: random.pick([0.2, 2, 8]),
    diskLatencyMs: random.pick([0.1, 1, 4]),
    broker: {
      flush,
      segmentBytes: random.pick([4096, 4096, 16_384, 65_536]),
      retentionMs: random.pick([1, 1, 300, 3_600_000]),
      diskReserveBytes: 2048,
      maxLanes: random.pick([3, 1000, 1000, 1000]),
    } satisfies BrokerOptions,
    isGlobal,
    queues: isGlobal ? 1 : random.integer(1, 4),
    producers: random.integer(1, 2),
    bursts: random.integer(8, 24),
    keys: random.pick([1, 3, 6, 12]),
    selectorShare: random.pick([0, 0, 0.3, 1]),
    delayedShare: random.pick([0, 0, 0.15]),
    refusedShare: random.pick([0, 0, 0.04]),
    sendTimeoutMs: random.pick([150, 1000, 30_000]),
    groups: ['billing', 'shipping'].slice(0, random.pick([1, 1, 2])).map((name) => ({
      name,
      ordering: random.pick(['key', 'key', 'queue'] as const),
      tag: random.chance(0.2) ? 'paid' : undefined,
      members: random.integer(1, 3),
      concurrency: random.pick([1, 2, 8]),
      leaseMs: random.pick([400, 1000]),
      handlerMs: random.pick([0, 2, 15]),
      failureShare: random.pick([0, 0.05, 0.2]),
      /** Of messages that fail for as long as the faults last. */
      poisonShare: random.pick([0, 0, 0.04]),
      maxAttempts: random.pick([undefined, 1, 3]),
      onExhausted: random.pick(['park', 'dead-letter'] as const),
      resetsForward: random.chance(0.3),
    })),
  };
}
