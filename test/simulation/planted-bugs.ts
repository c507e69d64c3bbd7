import type { Edit } from './bundle.ts';

export interface PlantedBug extends Edit {
  /** One of these rules must be the one that fails. */
  readonly breaks: readonly string[];
}

/** Bugs that the simulator must find. Each is an edit that exists only in the simulator's bundle. */
export const PLANTED_BUGS: Record<string, PlantedBug> = {
  'ack-before-fsync': {
    file: 'store/appender.ts',
    find: "if (this.#options.flush === 'sync') await this.#sync();",
    replace: 'if (false);',
    breaks: ['loss'],
  },
  'no-directory-sync': {
    file: 'store/appender.ts',
    find: 'await disk.syncDirectory(logDirectory);',
    replace: '',
    breaks: ['loss', 'broker error'],
  },
  'no-sequence-check': {
    file: 'core/producers.ts',
    find: ' && sequence === lastSequenceOf(producer) + 1',
    replace: '',
    breaks: ['phantom', 'duplicate', 'send order'],
  },
  'forgotten-sequences': {
    file: 'core/shard-state.ts',
    find: 'yield* this.producers.snapshot();',
    replace: '',
    breaks: ['replay', 'duplicate'],
  },
  'send-past-a-failure': {
    file: 'client/producer/ledger.ts',
    find: "if (error.code !== 'KEY_HELD' && !this.#failing.before(",
    replace: 'if (false && !this.#failing.before(',
    breaks: ['send failure'],
  },
  'no-epoch-check': {
    file: 'server/requests/consuming.ts',
    find: 'subscription.locks.heldBy(member.id, queueId)?.epoch === epoch &&',
    replace: '',
    breaks: ['consume order', 'progress'],
  },
  'ack-from-before-a-reset': {
    file: 'core/lanes/lanes.ts',
    find: 'const isVoid = epoch < this.table.resetEpoch;',
    replace: 'const isVoid = false;',
    breaks: ['consume order', 'progress'],
  },
  'no-resize-gate': {
    file: 'core/gates.ts',
    find: 'closed[queueId] ??= gate;',
    replace: ';',
    breaks: ['consume order', 'two holders'],
  },
  'retention-ignores-groups': {
    file: 'core/retention.ts',
    find: 'isNeeded = true;',
    replace: '',
    breaks: ['consume order', 'progress'],
  },
  'lease-trusted-too-long': {
    file: 'client/consumer/lease.ts',
    find: 'leaseMs * TRUSTED_SHARE',
    replace: 'leaseMs * 10',
    breaks: ['consume order', 'two holders'],
  },
  'unlogged-grant': {
    file: 'core/lanes/lanes.ts',
    find: 'member.lanes.add(lane);\n      this.table.markChanged(lane);',
    replace: 'member.lanes.add(lane);',
    breaks: ['replay', 'two holders'],
  },
  'leaked-timer': {
    file: 'client/consumer/by-key/lane-session.ts',
    find: 'clearInterval(sweeper);',
    replace: '',
    breaks: ['leak'],
  },
};
