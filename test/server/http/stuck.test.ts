import { expect, test } from 'vitest';
import { getStuck, stockOrderlyConsumer, stockSender } from '../../support/stock-frames.ts';
import { ACCOUNTS, basic, ROOT, stage, VIEWER } from './stage.ts';

const seriesOf = ({ text }, name) => text.split('\n').filter((line) => line.startsWith(`ordermq_${name}`));

test('metrics name a stuck queue and its message, and those series go when it moves', async () => {
  const { broker, http } = await stage({ stuckAfterMs: 1 });
  const consumer = await getStuck(broker.address);
  const labels = 'group="billing",topic="orders"';
  await expect
    .poll(async () => seriesOf(await http('/metrics'), 'queue_stuck'))
    .toEqual([
      expect.stringMatching(`^ordermq_queue_stuck_seconds{${labels},queue="0"} \\d`),
      `ordermq_queue_stuck_offset{${labels},queue="0"} 1`,
      `ordermq_queue_stuck_message_info{${labels},queue="0",message_id="ID-2",key="order-2"} 1`,
    ]);
  await consumer.commit(3);
  const metrics = await http('/metrics');
  expect(seriesOf(metrics, 'queue_stuck')).toEqual([]);
  expect(seriesOf(metrics, 'group_stuck_queues')).toEqual([`ordermq_group_stuck_queues{${labels}} 0`]);
});

test('however many queues are stuck, ten have series and one has a key, which is cut and escaped', async () => {
  const { broker, admin, http } = await stage({ stuckAfterMs: 1 });
  await admin.createTopic('orders', { queues: 12 });
  const send = stockSender(broker.address);
  const consumer = await stockOrderlyConsumer(broker.address);
  for (let queueId = 0; queueId < 12; queueId++) {
    await send({ SHARDING_KEY: `"\n${'k'.repeat(500)}` }, { queueId });
    await consumer.take(queueId);
  }
  await expect.poll(async () => seriesOf(await http('/metrics'), 'group_stuck')[0]).toMatch(/ 12$/);
  const metrics = await http('/metrics');
  expect(seriesOf(metrics, 'queue_stuck_seconds')).toHaveLength(10);
  expect(seriesOf(metrics, 'queue_stuck_message_info')).toEqual([
    expect.stringContaining(`key="\\"\\n${'k'.repeat(126)}"} 1`),
  ]);
});

test('the id and the key are shown only to an account that may read both the group and the topic', async () => {
  const account = (accessKey, rights) => ({ accessKey, secretKey: `${accessKey}-secret`, ...rights });
  const watcher = account('watcher', { groups: { billing: ['read'] }, topics: { orders: ['write'] } });
  const reader = account('reader', { topics: { orders: ['read'] } });
  const { broker, http, get } = await stage({ stuckAfterMs: 1, accounts: [...ACCOUNTS, watcher, reader] });
  await getStuck(broker.address, { credentials: ROOT });
  await expect
    .poll(() => get('overview', {}, basic(VIEWER)))
    .toMatchObject({ stuck: [{ state: 'stuck', key: 'order-2' }], groups: [{ stuck: 1 }] });

  const seenBy = (who) =>
    Promise.all(
      ['/metrics', '/api/overview', '/api/group?group=billing'].map(
        async (path) => (await http(path, { headers: basic(who) })).text,
      ),
    );
  for (const text of await seenBy(VIEWER)) expect(text).toMatch(/ID-2.*order-2/);
  for (const who of [watcher, reader]) expect((await seenBy(who)).join()).not.toMatch(/ID-2|order-2/);
  expect((await get('overview', {}, basic(watcher))).groups).toMatchObject([{ stuck: 1 }]);
  expect((await seenBy(reader))[0]).not.toContain('stuck');
});
