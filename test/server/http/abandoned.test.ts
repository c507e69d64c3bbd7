import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { stockOrderlyConsumer } from '../../support/stock-frames.ts';
import { stage } from './stage.ts';

const place = { group: 'billing', topic: 'orders' };

test('an abandoned group is in the overview, the metrics and the log, and so is what its expiry skips', async () => {
  const written = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  onTestFinished(() => written.mockRestore());
  const logged = (start) =>
    written.mock.calls
      .filter(([line]) => String(line).includes(`"msg":"${start}`))
      .map(([line]) => JSON.parse(String(line)));
  const { admin, get, http, sendOrder } = await stage({ stuckAfterMs: 100, logLevel: 'warn' });
  await sendOrder('order-1');
  await admin.resetGroup({ ...place, to: 'first' });

  await expect.poll(() => logged('A group without consumers')[0]).toMatchObject({ ...place, lag: 3 });
  expect((await get('overview')).attention).toMatchObject([{ code: 'ABANDONED', ...place, lag: 3 }]);
  const seconds = /abandoned_seconds{group="billing",topic="orders"} (.*)/.exec(
    (await http('/metrics')).text,
  );
  expect(Number(seconds[1])).toBeGreaterThanOrEqual(0.1);

  await admin.configureGroup(place.group, { expireAfterMs: 1 });
  await expect.poll(() => logged('A group expired on a topic')).toMatchObject([{ ...place, skipped: 3 }]);
  expect((await http('/metrics')).text).toContain('ordermq_expired_group_messages_total 3');
  expect((await get('overview')).attention).toEqual([]);
});

test('a silent stock member keeps its group, and so does its lock once it is cut off', async () => {
  const { broker, admin, sendOrder } = await stage({ stuckAfterMs: 1 });
  await sendOrder('order-1');
  await stockOrderlyConsumer(broker.address, { group: 'silent' });
  const cutOff = await stockOrderlyConsumer(broker.address);
  await cutOff.take();
  cutOff.disconnect();
  for (const group of ['silent', place.group]) await admin.configureGroup(group, { expireAfterMs: 1 });
  await sleep(1200);
  expect(await admin.listGroups()).toEqual([
    { name: place.group, topics: ['orders'], members: 0, lag: 3 },
    { name: 'silent', topics: ['orders'], members: 1, lag: 3 },
  ]);
  await expect(admin.unsubscribe(place)).rejects.toMatchObject({ code: 'CONFLICT' });
});
