// What is wrong is on the page, and so is the way out.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { declinePayments, stage } from '../../server/http/stage.ts';
import { announceBroadcaster } from '../../support/broadcaster.ts';
import { click, confirm, goTo, openConsole, textOf, times } from './browser.ts';

const HOUR_MS = 3_600_000;

test('a handler that hangs and a group that is far behind both need attention', async () => {
  const { broker, producer, sendOrder, consume } = await stage({ stuckAfterMs: 1000 });
  await sendOrder('order-1');
  await times(9000, (n) => producer.send({ topic: 'clicks', key: `user-${n % 100}`, body: 'x' }));
  let release;
  const hang = new Promise((resolve) => (release = resolve));
  await consume('billing', () => hang);
  await consume('mail', () => hang, { handlerTimeoutMs: 100 });
  await consume('stats', () => Promise.race([sleep(200), hang]), { topic: 'clicks', concurrency: 1 });
  onTestFinished(() => release());

  const page = await openConsole(broker);
  const main = page.getByRole('main');
  await textOf(main).toMatch(/billing orders 1 lane stuck, for \d+ second/);
  await textOf(main).toMatch(/mail orders 1 lane stuck/);
  await textOf(main).toMatch(/stats clicks [89],\d{3} messages behind, with 1 consumer/);
  await textOf(main).not.toContain('Nothing is stuck');
  await goTo(page, 'key?topic=orders&key=order-1');
  const standing = page.getByRole('article', { name: 'billing' });
  await textOf(standing).toMatch(/Stuck.*restart that consumer/);
  await textOf(standing.getByRole('button')).toBe('Replay…');
});

test('an idle group that holds the log is flagged, and can be unsubscribed', async () => {
  const { broker, admin, sendOrder } = await stage({ stuckAfterMs: 1 });
  await sendOrder('order-1');
  await admin.resetGroup({ group: 'curious', topic: 'orders', to: 'first' });
  const page = await openConsole(broker);
  await textOf(page.getByRole('row')).toMatch(
    /curious orders No consumer for .*, and 3 messages holding the log/,
  );
  await click(page, 'link', 'curious');
  await textOf(page.getByRole('main')).toContain('Start a consumer, or unsubscribe the group');
  await confirm(page, 'Unsubscribe…', 'Unsubscribe');
  await textOf(page.getByRole('status')).toContain('3 messages given up');
  expect((await admin.describeTopic('orders')).groups).toEqual([]);
});

test("a topic's and a group's settings are shown unrounded", async () => {
  const { broker, admin } = await stage();
  await admin.createTopic('orders');
  await admin.configureTopic('orders', {
    permission: 'read-only',
    retentionMs: 36 * HOUR_MS,
    dedupWindowMs: 90_000,
  });
  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  await admin.configureGroup('billing', {
    retry: { maxAttempts: 16, delayMs: 250, maxDelayMs: 60_000, onExhausted: 'dead-letter' },
    expireAfterMs: 168 * HOUR_MS,
  });
  const page = await openConsole(broker, 'topic?topic=orders');
  const main = page.getByRole('main');
  await textOf(main).toMatch(/Read-only Retention 36 hours Dedup window 90 seconds .*sends are refused/);
  await click(main, 'link', 'billing');
  await textOf(main).toContain('16 attempts, 250 milliseconds to 1 minute apart, then dead-lettered');
  await textOf(main).toMatch(/After 7 days without use.*leaves this topic in [67] days/);
});

test("the hot key is today's, and a group by key gets advice too", async () => {
  const { broker, producer, consume } = await stage({ stuckAfterMs: 500 });
  const send = (key) => producer.send({ topic: 'orders', key, body: 'x' });
  const now = Date.now;
  Date.now = () => now() - 24 * HOUR_MS;
  await times(5000, () => send('yesterday')).finally(() => (Date.now = now));
  await times(1200, () => send('today'));
  const page = await openConsole(broker, 'topic?topic=orders');
  const main = page.getByRole('main');
  await textOf(main).toMatch(/The key "today" is 100% of the load.*Hot keys.*today 100%/);
  await textOf(main).not.toContain('yesterday');

  await times(5000, (n) => producer.send({ topic: 'clicks', key: `user-${n}`, body: 'x' }));
  await consume('stats', () => sleep(20), { topic: 'clicks', concurrency: 1 });
  await goTo(page, 'topic?topic=clicks');
  await textOf(main).toContain('"stats" already orders by key');
});

test('a resize says when it is done, and when there was nothing to do', async () => {
  const { broker, producer } = await stage();
  await times(2000, (n) => producer.send({ topic: 'orders', key: `order-${n}`, body: 'x' }));
  const page = await openConsole(broker, 'topic?topic=orders');
  const main = page.getByRole('main');
  await click(page, 'button', 'Resize…');
  await page.getByRole('spinbutton').fill('4');
  await page.keyboard.press('Enter');
  await textOf(page.getByRole('status')).toContain('Nothing was done: it has 4 queues already');
  await textOf(main).not.toMatch(/Done|Resizing/);

  await confirm(page, 'Resize…', 'Resize');
  await textOf(main).toContain('Done: resized from 4 to 8 queues');
  await textOf(main).not.toContain('Resize the topic');
});

test('in Chinese, reasons, advice and refusals are Chinese, and have the same values', async () => {
  const { broker, admin, producer, consume, reaches } = await stage({ defaultQueues: 1 });
  await producer.send({ topic: 'orders', key: '甲', tag: 'paid', body: 'x' });
  await times(2000, (n) => producer.send({ topic: 'orders', key: `乙${n}`, body: 'x' }));
  await consume('记账', declinePayments, { ordering: 'queue' });
  await reaches('记账', { lanes: { parked: 1 } });
  await announceBroadcaster(broker.address, 'orders');
  const page = await openConsole(broker, 'key?topic=orders&key=乙1', { locale: 'zh-CN' });
  await textOf(page.getByRole('article', { name: '记账' })).toContain(
    '在队列 0 中排在顺序键 "甲" 之后，而那条消息处理失败了',
  );

  await goTo(page, 'topic?topic=orders');
  expect((await admin.describeTopic('orders')).load.finding.code).toBe('GROUP_BLOCKED');
  await textOf(page.getByRole('main')).toContain('消费组 "记账" 被失败、等待或卡住的消息挡住了');
  await click(page, 'button', '调整队列数…');
  for (const [queues, refusal] of [
    ['100000', /^队列数必须是 1 到 [\d,]+ 之间的整数，不能是 100000。$/],
    ['2', /^主题 "orders" 有原生客户端的广播消费者/],
  ]) {
    await page.getByRole('spinbutton').fill(queues);
    await page.keyboard.press('Enter');
    await textOf(page.getByRole('alert')).toMatch(refusal);
  }
  await goTo(page, 'group?group=无');
  await textOf(page.getByRole('alert')).toBe('消费组 "无" 不存在。');
});
