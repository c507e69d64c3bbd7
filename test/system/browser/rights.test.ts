import { expect, test } from 'vitest';
import { ACCOUNTS, DEAD_LETTERING, declinePayments, ROOT, stage } from '../../server/http/stage.ts';
import { confirm, goTo, logIn, openConsole, textOf } from './browser.ts';

const WATCHER = { accessKey: 'watcher', secretKey: 'watcher-secret' };
const ON_CALL = { accessKey: 'on-call', secretKey: 'on-call-secret' };

test('each account is offered what it may do, and no more', async () => {
  const accounts = [
    ...ACCOUNTS,
    { ...WATCHER, topics: { orders: ['read'] }, groups: { 'billing*': ['write'] } },
    { ...ON_CALL, topics: { orders: ['read'] }, groups: { 'billing*': ['admin'] } },
  ];
  const { broker, admin, sendOrder, consume, reaches } = await stage({ accounts, stuckAfterMs: 500 });
  await sendOrder('order-1');
  await consume('billing', declinePayments);
  await consume('billing-audit', declinePayments, DEAD_LETTERING);
  await admin.resetGroup({ group: 'billing-old', topic: 'orders', to: 'first' });
  await reaches('billing', { lanes: { parked: 1 } });
  await reaches('billing-audit', { deadLettered: 1 });

  /** With what shows that the page has loaded. */
  const places = [
    ['', 'holding the log'],
    ['topic?topic=orders', 'Hot keys'],
    ['group?group=billing', 'card declined'],
    ['key?topic=orders&key=order-1', 'First unfinished'],
    ['dead-letters', 'card declined'],
  ];
  const [overview, group] = ['Retry all… Unsubscribe…', 'Retry all… Retry these…'];
  const key = 'Retry now Skip…';
  let page;
  for (const [account, offers] of [
    [
      ROOT,
      [
        overview,
        'Resize…',
        group,
        `${key} Replay… Replay… Replay…`,
        'Redrive all… Purge all… Redrive… Purge…',
      ],
    ],
    [WATCHER, ['', '', '', '', '']],
    [ON_CALL, [overview, '', group, key, 'Purge all… Purge…']],
  ]) {
    page = await openConsole(broker);
    await logIn(page, account);
    const main = page.getByRole('main');
    for (const [index, [place, sign]] of places.entries()) {
      await goTo(page, place);
      await textOf(main).toContain(sign);
      await textOf(main.getByRole('button', { name: /…$|^Retry now$/ })).toBe(offers[index]);
    }
  }

  await confirm(page, 'Purge…', 'Purge');
  await goTo(page, 'key?topic=orders&key=order-1');
  await confirm(page, 'Skip…', 'Skip it');
  await reaches('billing', { lag: 0, skipped: 1 });
});

test('at 700 px, Log out is on the line of the tabs', async () => {
  const { broker } = await stage({ accounts: ACCOUNTS });
  const page = await openConsole(broker, '', { viewport: { width: 700, height: 800 } });
  await logIn(page, ROOT);
  const button = await page.getByRole('button', { name: 'Log out' }).boundingBox();
  const tabs = await page.getByRole('navigation').boundingBox();
  expect(button.y).toBeLessThan(tabs.y + tabs.height);
});
