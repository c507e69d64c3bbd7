import type { Edit } from './bundle.ts';
import type { Plan } from './plan.ts';

export interface PlantedBug extends Edit {
  /** One of these rules must be the one that fails. */
  readonly breaks: readonly string[];
  readonly needs?: (plan: Plan) => boolean;
}

/** Bugs that the simulator must find. Each is an edit that exists only in the simulator's bundle. */
export const PLANTED_BUGS: Record<string, PlantedBug> = {
  'ack-before-fsync': {
    file: 'store/appender.ts',
    find: "? 'write-through' : 'write'",
    replace: "? 'write' : 'write'",
    breaks: ['loss'],
    needs: ({ faults, hasStandby }) => faults.includes('power loss') && !hasStandby,
  },
  'no-directory-sync': {
    file: 'store/appender.ts',
    find: 'await disk.syncDirectory(logDirectory);',
    replace: '',
    breaks: ['loss', 'broker error'],
    needs: ({ faults, hasStandby }) => faults.includes('power loss') && !hasStandby,
  },
  'cache-trusted-after-failed-fsync': {
    file: 'store/recovery.ts',
    find: 'await file.write(await readRange(file, vouchedBytes, fileBytes - vouchedBytes), vouchedBytes);',
    replace: '',
    breaks: ['loss', 'broker error'],
    needs: ({ faults, hasStandby }) => faults.includes('disk error') && !hasStandby,
  },
  'retention-before-fsync': {
    file: 'store/store.ts',
    find: 'await this.#appender.flush();',
    replace: '',
    breaks: ['broker error'],
    needs: ({ mayLoseTail, broker }) => mayLoseTail && broker.retentionMs === 1,
  },
  'no-sequence-check': {
    file: 'core/producers.ts',
    find: ' && sequence === lastSequenceOf(producer) + 1',
    replace: '',
    breaks: ['phantom', 'duplicate', 'send order'],
    needs: ({ refusedShare, faults }) => refusedShare > 0 || faults.includes('disk full'),
  },
  'forgotten-sequences': {
    file: 'core/shard-state.ts',
    find: 'yield* this.producers.snapshot();',
    replace: '',
    breaks: ['progress', 'duplicate'],
    needs: ({ faults, broker }) => faults.includes('broker kill') && broker.segmentBytes === 4096,
  },
  'send-past-a-failure': {
    file: 'client/producer/ledger.ts',
    find: "if (error.code !== 'KEY_HELD' && !this.#failing.before(",
    replace: 'if (false && !this.#failing.before(',
    breaks: ['send failure'],
    needs: ({ refusedShare }) => refusedShare > 0,
  },
  'no-epoch-check': {
    file: 'server/requests/consuming.ts',
    find: 'subscription.locks.heldBy(member.id, queueId)?.epoch === epoch &&',
    replace: '',
    breaks: ['consume order', 'progress'],
    needs: ({ operations, groups }) => operations.includes('reset') && groups[0].ordering === 'queue',
  },
  'ack-from-before-a-reset': {
    file: 'core/lanes/lanes.ts',
    find: 'const isVoid = epoch < this.table.resetEpoch;',
    replace: 'const isVoid = false;',
    breaks: ['consume order', 'progress'],
    needs: ({ operations }) => operations.includes('reset'),
  },
  'no-resize-gate': {
    file: 'core/gates.ts',
    find: 'closed[queueId] ??= gate;',
    replace: ';',
    breaks: ['consume order', 'two holders'],
    needs: ({ operations }) => operations.includes('resize'),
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
    needs: ({ faults }) => faults.includes('consumer freeze') || faults.includes('partition'),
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
