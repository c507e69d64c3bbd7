// Operators go back, click twice, and keep a tab open while the broker or the account changes.
import { expect, test } from 'vitest';
import { ACCOUNTS, declinePayments, ROOT, stage, VIEWER } from '../../server/http/stage.ts';
import { click, isInView, logIn, openConsole, textOf, times } from './browser.ts';

test('going back closes the question', async () => {
  const { broker, admin } = await stage();
  await admin.createTopic('orders');
  const page = await openConsole(broker, 'topics');
  await click(page, 'link', 'orders');
  await click(page, 'button', 'Resize…');
  await page.getByRole('dialog').waitFor();
  await page.goBack();
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  await click(page, 'link', 'orders');
  await click(page, 'button', 'Resize…');
  await page.getByRole('dialog').waitFor();
});

test('the next account sees nothing of the question that was open', async () => {
  const { broker, admin, sendOrder, consume } = await stage({ accounts: ACCOUNTS });
  await admin.createTopic('orders');
  await sendOrder('ceo', 'salaries');
  const consumer = await consume('payroll', declinePayments, { topic: 'salaries' });
  const page = await openConsole(broker);
  await logIn(page, ROOT);
  await click(page, 'button', 'Retry all…');
  await textOf(page.getByRole('dialog')).toContain('salaries');

  await consumer.close();
  await broker.reload({ accounts: [{ ...ACCOUNTS[0], secretKey: 'another secret' }, ACCOUNTS[1]] });
  await logIn(page, VIEWER);
  await textOf(page.getByRole('main')).toContain('may not see every topic');
  expect(await page.content()).not.toMatch(/salaries|payroll|<dialog/);
  expect(await page.title()).toBe('ordermq');
});

test('a double click on Retry retries once, and one on Skip skips nothing', async () => {
  const { broker, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  let isBroken = true;
  await consume('billing', (message) => isBroken && declinePayments(message));
  const page = await openConsole(broker, 'key?topic=orders&key=order-1');
  const posts = [];
  page.on('request', (request) => request.method() === 'POST' && posts.push(new URL(request.url()).pathname));

  // The second click lands on whatever the dialog has put under the pointer.
  await click(page, 'button', 'Skip…');
  await page.getByRole('button', { name: 'Skip it' }).hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await click(page, 'button', 'Cancel');

  isBroken = false;
  await page.getByRole('button', { name: 'Retry now' }).dblclick();
  await reaches('billing', { lag: 0, skipped: 0 });
  await textOf(page.getByRole('status')).toBe('It will be tried again now.');
  expect(posts).toEqual(['/api/retry']);
});

test('an outage is in view at the end of a long page', async () => {
  const { broker, admin } = await stage();
  await times(25, (n) => admin.createTopic(`topic-${n}`));
  const page = await openConsole(broker, 'topics', { viewport: { width: 1280, height: 400 } });
  await page.getByRole('row').nth(25).scrollIntoViewIfNeeded();
  await broker.close();
  await textOf(page.getByRole('alert')).toContain('What you see may be out of date');
  expect(await page.evaluate(() => scrollY)).toBeGreaterThan(400);
  expect(await isInView(page.getByRole('alert'))).toBe(true);
});
