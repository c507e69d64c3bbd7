import { messageOf } from '../../model/errors.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import { Job } from './job.ts';
import type { Shard } from './shard.ts';

/** Puts delayed messages into their topics when they are due. */
export function timerJob(shard: Shard): Job {
  const { state, store, log, space, logger } = shard;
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
        if (shard.isStopped) throw error;
        logger.error(`A delayed message cannot be delivered. ${messageOf(error)}`);
        state.timers.setAside(timer);
      }
    }
    job.wake();
  }, shard.reportFailureOf('Releasing delayed messages'));
  return job;
}
