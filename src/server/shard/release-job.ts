import type { Logger } from 'pino';
import type { HeldRecord } from '../../core/records.ts';
import type { ShardState } from '../../core/shard-state.ts';
import { messageOf } from '../../model/errors.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import type { LogWriter } from '../../store/log-writer.ts';
import type { Store } from '../../store/store.ts';
import type { DiskSpace } from './disk-space.ts';
import { type FailureReporter, Job } from './job.ts';

export interface ReleaseParts {
  readonly state: ShardState;
  readonly store: Store;
  readonly log: LogWriter;
  readonly space: DiskSpace;
  readonly logger: Logger;
  readonly reportFailureOf: FailureReporter;
}

/** Puts held messages into their topics, in the order that `next` gives them. */
export function releaseJob(
  { state, store, log, space, logger, reportFailureOf }: ReleaseParts,
  kind: 'delayed' | 'committed',
  next: (bytesMax: number) => HeldRecord[],
): Job {
  const job: Job = new Job(
    async () => {
      const due = next(space.releaseStepBytes);
      const dueBytes = due.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
      if (due.length === 0 || !space.hasRoomForRelease(dueBytes)) return;
      if (due.some(({ position }) => position >= store.catalog.end)) await log.durable();
      const { bytes, unreadable } = await store.reader.read(due);
      let start = 0;
      for (const held of due) {
        const record = bytes.subarray(start, (start += held.sizeBytes));
        try {
          const damage = unreadable.get(held.position);
          if (!damage) state.writer.release(held, decodeRecords(record)[0]!);
          // One that was cancelled during the read may have been deleted too.
          else if (state.held.has(held.position)) throw damage;
        } catch (error) {
          if (job.isStopped) throw error;
          logger.error(`A ${kind} message cannot be delivered. ${messageOf(error)}`);
          state.held.noteUnreadable(held);
        }
      }
      job.wake();
    },
    reportFailureOf(`Releasing ${kind} messages`),
  );
  return job;
}
