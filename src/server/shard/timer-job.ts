import type { Logger } from 'pino';
import type { ShardState } from '../../core/shard-state.ts';
import { messageOf } from '../../model/errors.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import type { LogWriter } from '../../store/log-writer.ts';
import type { Store } from '../../store/store.ts';
import type { DiskSpace } from './disk-space.ts';
import { type FailureReporter, Job } from './job.ts';

export interface TimerParts {
  readonly state: ShardState;
  readonly store: Store;
  readonly log: LogWriter;
  readonly space: DiskSpace;
  readonly logger: Logger;
  readonly reportFailureOf: FailureReporter;
}

/** Puts delayed messages into their topics when they are due. */
export function timerJob({ state, store, log, space, logger, reportFailureOf }: TimerParts): Job {
  const job: Job = new Job(async () => {
    const due = state.timers.due(space.delayedStepBytes);
    const dueBytes = due.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
    if (due.length === 0 || !space.hasRoomForDelayed(dueBytes)) return;
    await log.durable();
    const { bytes, unreadable } = await store.reader.read(due);
    let start = 0;
    for (const timer of due) {
      const record = bytes.subarray(start, (start += timer.sizeBytes));
      try {
        const damage = unreadable.get(timer.position);
        if (damage) throw damage;
        state.writer.release(timer, decodeRecords(record)[0]!);
      } catch (error) {
        if (job.isStopped) throw error;
        logger.error(`A delayed message cannot be delivered. ${messageOf(error)}`);
        state.timers.setAside(timer);
      }
    }
    job.wake();
  }, reportFailureOf('Releasing delayed messages'));
  return job;
}
