// What the console says of an action that failed or fell short, and what it must not leave out of sight.
import { expect, test } from 'vitest';
import { refusal } from '../../../src/model/refusals.ts';
import { DEAD_LETTERING, declinePayments, stage } from '../../server/http/stage.ts';
import { stockProducer } from '../../support/stock-producer.ts';
import { click, confirm, goTo, isInView, openConsole, textOf, times } from './browser.ts';

test('in Chinese, a refusal has no English sentence in it, whatever its code', async () => {
  const { broker, admin, sendOrder } = await stage();
  await sendOrder('order-1');
  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  const page = await openConsole(broker, 'key?topic=orders', { locale: 'zh-CN' });
  const alert = textOf(page.getByRole('alert'));
  await alert.toBe('地址或输入的内容有误。切换到英文界面可查看详细原因。');

  const limit = refusal({ code: 'SHARD_LIMIT', what: 'members of a group', limit: 9 });
  for (const [said, answer] of Object.entries({
    请求超时: { code: 'TIMEOUT' },
    没有主节点: { code: 'UNAVAILABLE' },
    磁盘已满: { code: 'DISK_FULL' },
    数据已损坏: { code: 'DATA_DAMAGED' },
    请稍后再试: { code: 'STALE_ROUTE' },
    请求失败: { code: 'PROTOCOL_ERROR' },
    '单个消费组的消费者的数量已达上限 9': { code: limit.code, detail: limit.detail },
    响应来自代理: {},
  })) {
    const json = { message: 'It went wrong', ...answer };
    await page.route('**/api/topic?*', (route) => route.fulfill({ status: 503, json }));
    await goTo(page, `topic?topic=${said}`);
    await alert.toContain(said);
    await alert.not.toMatch(/\b[a-z]{3}|[A-Z]{4}/);
  }
});

test('a replay whose answer is lost may have been made, and the question says so', async () => {
  const { broker, admin, sendOrder, reaches } = await stage();
  await sendOrder('order-1');
  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'last' });
  const page = await openConsole(broker, 'key?topic=orders&key=order-1');
  await page.route('**/api/replay', async (route) => {
    await route.fetch();
    await route.fulfill({ status: 504, body: '<h1>Gateway Timeout</h1>' });
  });
  await click(page, 'button', 'Replay…');
  await click(page.getByRole('dialog'), 'button', 'Replay');
  await textOf(page.getByRole('alert')).toMatch(/HTTP 504\. Some or all of it may have taken effect/);
  await reaches('billing', { lag: 3 });
});

test('an action that falls short does not look like a success, and its report covers no button', async () => {
  const { broker, admin, sendOrder, consume, reaches } = await stage();
  await times(101, (n) => sendOrder(`order-${n}`));
  const consumer = await consume('billing', declinePayments, DEAD_LETTERING);
  await reaches('billing', { deadLettered: 101 });
  await consumer.close();
  const page = await openConsole(broker, 'key?topic=orders&key=order-1');
  const warning = textOf(page.getByRole('status').locator('.warn'));

  await click(page, 'button', 'Replay…');
  await page.getByRole('dialog').getByLabel('From').fill('2999-01-01T00:00');
  await click(page.getByRole('dialog'), 'button', 'Replay');
  await warning.toContain('Nothing was done: no retained message');

  await goTo(page, 'topic?topic=orders');
  await click(page, 'button', 'Resize…');
  await page.getByRole('spinbutton').fill('4.0');
  await click(page.getByRole('dialog'), 'button', 'Resize');
  await warning.toContain('it has 4 queues already');

  await admin.deleteTopic('orders');
  await goTo(page, 'dead-letters?group=billing');
  await confirm(page, 'Redrive all…', 'Redrive');
  await warning.toContain('0 messages redriven. 101 cannot return');
  expect(await isInView(page.getByRole('button', { name: 'Next' }))).toBe(true);
});

test('idle groups with a few messages do not push a large backlog off the overview', async () => {
  const { broker, admin, producer, sendOrder, consume } = await stage({ stuckAfterMs: 1 });
  await sendOrder('order-1');
  await times(12, (n) => admin.resetGroup({ group: `idle-${n}`, topic: 'orders', to: 'first' }));
  await admin.createTopic('clicks');
  (await consume('stats', () => {}, { topic: 'clicks' })).pause();
  await times(1200, (n) => producer.send({ topic: 'clicks', key: `user-${n}`, body: 'x' }));
  const page = await openConsole(broker);
  await textOf(page.getByRole('main')).toMatch(
    /stats clicks 1,200 messages behind.*idle-\d+ orders No consumer/,
  );
});

test('every topic with a transaction set aside is named', async () => {
  const checks = { transactionFirstCheckMs: 1, transactionCheckIntervalMs: 1, transactionChecksMax: 1 };
  const { broker } = await stage(checks);
  const topics = ['orders', 'payments', 'refunds', 'returns', 'stock'];
  for (const topic of topics) {
    const java = stockProducer(broker.address, { topic });
    await java.half('A1');
    await java.heartbeat();
  }
  const page = await openConsole(broker);
  for (const topic of topics) await textOf(page.getByRole('alert')).toContain(topic);
});

test('a space at the end of a key shows, and a key that has messages gets no hint about keyless ones', async () => {
  const { broker, producer, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1 ');
  await producer.send({ topic: 'orders', body: 'x' });
  await consume('billing', () => {});
  await reaches('billing', { lag: 0 });
  const page = await openConsole(broker, 'key?topic=orders&key=order-1+');
  await textOf(page.getByRole('heading', { level: 1 })).toBe('order-1\\u0020');
  await textOf(page.getByRole('article')).toContain('It has no unfinished message. Replay…');
  await goTo(page, 'key?topic=orders&key=order-1');
  await textOf(page.getByRole('article')).toContain('The topic also has messages without a key');
});

test('a text that is too long for the filter of errors does not take the list away', async () => {
  const { broker, sendOrder, consume } = await stage();
  await sendOrder('order-1');
  await consume('billing', declinePayments);
  const page = await openConsole(broker, 'group?group=billing');
  await page.getByLabel('Error includes').focus();
  await page.keyboard.insertText('x'.repeat(2000));
  await textOf(page.getByRole('main')).toContain('Nothing matches the filter');
});
