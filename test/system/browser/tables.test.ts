import { expect, test } from 'vitest';
import { DEAD_LETTERING, declinePayments, stage } from '../../server/http/stage.ts';
import { click, goTo, isInView, openConsole, pixelsOutOfSight, textOf, times } from './browser.ts';

const topicOf = (n) => `TOPIC_trade_order_fulfilment_eu_${n}`;
const groupOf = (n) => `GID_trade_order_fulfilment_eu_${n}`;

test('300 topics and 100 groups come worst first, sort, filter and page, and fit 700 px', async () => {
  const { broker, admin, sendOrder, consume, reaches } = await stage();
  await times(300, (n) => admin.createTopic(topicOf(n)));
  await times(100, (n) => admin.resetGroup({ group: groupOf(n), topic: topicOf(n), to: 'first' }));
  await sendOrder('order-1', topicOf(77));
  await times(10, (n) => sendOrder(`order-${n}`, topicOf(88)));
  await consume(groupOf(77), declinePayments, { topic: topicOf(77) });
  await reaches(groupOf(77), { lanes: { parked: 1 } });
  const page = await openConsole(broker, 'groups', { viewport: { width: 700, height: 800 } });
  const main = page.getByRole('main');
  const names = page.locator('td:first-child > a');
  const firstNames = (count) => expect.poll(async () => (await names.allInnerTexts()).slice(0, count));

  await firstNames(2).toEqual([groupOf(77), groupOf(88)]);
  expect(await isInView(page.locator('td[data-title=Parked]').first())).toBe(true);
  const isCut = (text) =>
    text.scrollWidth > text.clientWidth || text.offsetWidth > text.closest('td').clientWidth;
  expect(await names.first().locator('.text').evaluate(isCut)).toBe(false);
  await click(page, 'button', 'Lag');
  await firstNames(2).toEqual([groupOf(88), groupOf(77)]);
  await click(page, 'button', 'Group');
  await firstNames(3).toEqual([0, 1, 2].map(groupOf));
  await click(page, 'button', 'Next');
  await firstNames(1).toEqual([groupOf(25)]);
  await textOf(main).toContain('26–50 of 100');

  await goTo(page, 'topics');
  await firstNames(2).toEqual([topicOf(88), topicOf(77)]);
  await page.getByLabel('Filter').fill('EU_299 trade');
  await textOf(names).toBe(topicOf(299));

  for (const [place, last] of [
    ['topics', '1–25 of 300'],
    ['', 'The most urgent lanes'],
    [`group?group=${groupOf(77)}`, 'card declined'],
  ]) {
    await goTo(page, 'cluster');
    await textOf(main).toContain('no cluster');
    await goTo(page, place);
    await textOf(main).toContain(last);
    expect(await pixelsOutOfSight(page), place).toBe(0);
  }
});

test('the chart shows the groups that lag now, and not those that once did', async () => {
  const { broker, admin, sendOrder } = await stage();
  const reset = (group, to) => admin.resetGroup({ group, topic: 'orders', to });
  await times(100, (n) => sendOrder(`order-${n}`));
  await times(5, (n) => reset(`former-${n}`, 'first'));
  await reset('present', 'last');
  await sendOrder('order-1');
  const legend = (await openConsole(broker)).locator('.legend').last();
  await textOf(legend).toContain('former-4 303');
  await textOf(legend).not.toContain('present');

  await times(5, (n) => reset(`former-${n}`, 'last'));
  await textOf(legend).toMatch(/^present 3 /);
});

test("a group's page opens at its worst topic, and the dead letters at the group that has most", async () => {
  const { broker, admin, sendOrder, consume, reaches } = await stage();
  await Promise.all([
    sendOrder('order-1'),
    sendOrder('refund-1', 'refunds'),
    sendOrder('refund-2', 'refunds'),
  ]);
  await consume('billing', declinePayments, { topic: undefined, topics: { orders: '*', refunds: '*' } });
  await consume('audit', declinePayments, DEAD_LETTERING);
  await consume('mail', declinePayments, { ...DEAD_LETTERING, topic: 'refunds' });
  await reaches('audit', { deadLettered: 1 });
  await reaches('mail', { deadLettered: 2 });
  await expect
    .poll(async () => (await admin.listKeyErrors({ group: 'billing', topic: 'refunds' })).parked)
    .toBe(2);

  const page = await openConsole(broker, 'group?group=billing');
  await textOf(page.locator('a.key')).toMatch(/^refund-\d refund-\d$/);
  await click(page, 'link', 'orders');
  await textOf(page.locator('a.key')).toBe('order-1');

  await click(page, 'link', 'Dead letters');
  await textOf(page.getByRole('heading', { level: 2 })).toBe('mail');
  await page.getByRole('combobox').selectOption('audit');
  await textOf(page.locator('a.key')).toBe('order-1');
});
