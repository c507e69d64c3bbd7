import { expect, test } from 'vitest';
import { KIB } from '../../src/protocol/limits.ts';
import { named } from '../consumer/ledger.ts';
import { stage, topic } from '../consumer/stage.ts';

const SMALL_DISK = { diskLimitBytes: 128 * KIB };
const properties = { padding: 'x'.repeat(8 * KIB) };
/** Sent together, so that they are one batch, which the limit lets in. */
const OVER_THE_LIMIT = named('A', 1, 16);

test('delayed messages that fill the disk are still delivered, which frees it', async () => {
  const { consume, send, expectDone, ledger } = await stage({ queues: 1 }, SMALL_DISK);
  await consume('one');
  await send(OVER_THE_LIMIT, { properties, delayMs: 200 });

  await expectDone(OVER_THE_LIMIT);
  await expect.poll(() => send(['B1'])).toHaveLength(1);
  await expect.poll(() => ledger.done).toContain('B1');
});

test('deleting a topic frees the room of its delayed messages', async () => {
  const { admin, send } = await stage({ queues: 1 }, SMALL_DISK);
  await send(OVER_THE_LIMIT, { properties, delayMs: 86_400_000 });
  await expect(send(['B1'])).rejects.toMatchObject({ code: 'DISK_FULL' });

  await admin.deleteTopic(topic);

  await expect.poll(() => send(['B1'])).toHaveLength(1);
});
