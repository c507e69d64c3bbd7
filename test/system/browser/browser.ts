import { chromium } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';

let browser;

beforeAll(async () => {
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? '/usr/bin/chromium' });
});
afterAll(() => browser?.close());

/** The test fails if the page throws, breaks its content policy, or asks anything of another origin. */
export async function openConsole({ httpAddress }, place = '', options = {}) {
  const origin = `http://${httpAddress}`;
  const context = await browser.newContext({
    locale: 'en-US',
    viewport: { width: 1280, height: 800 },
    ...options,
  });
  const page = await context.newPage();
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => {
    // A refusal or an outage, which the page deals with.
    if (message.type() === 'error' && !message.text().startsWith('Failed to load'))
      faults.push(message.text());
  });
  page.on('request', (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await page.goto(`${origin}/#/${place}`);
  return page;
}

export function textOf(locator) {
  return expect.poll(async () => (await locator.allInnerTexts()).join('\n').replace(/\s+/g, ' '));
}

export function click(scope, role, name) {
  return scope.getByRole(role, { name, exact: true }).first().click();
}

export async function logIn(page, { accessKey, secretKey }) {
  await page.getByLabel('Access key').fill(accessKey);
  await page.getByLabel('Secret key').fill(secretKey);
  await page.keyboard.press('Enter');
}

export async function searchFor(page, text) {
  await page.getByRole('searchbox').fill(text);
  await page.keyboard.press('Enter');
}

export function goTo(page, place) {
  return page.evaluate((hash) => (location.hash = hash), `#/${place}`);
}

/** Presses a button that asks first, and confirms. */
export async function confirm(scope, button, confirmation) {
  await click(scope, 'button', button);
  const dialog = (scope.page?.() ?? scope).getByRole('dialog');
  await click(dialog, 'button', confirmation);
  await dialog.waitFor({ state: 'detached' });
}

/** How far anything reaches beyond the right edge of the page or of its table. */
export function pixelsOutOfSight(page) {
  return page
    .locator('html, .table')
    .evaluateAll((boxes) => Math.max(...boxes.map((box) => box.scrollWidth - box.clientWidth)));
}

/** Whether all of it is on the screen, and nothing covers or clips it. */
export function isInView(locator) {
  return locator.evaluate((element) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    const middle = (left + right) / 2;
    return [top + 2, bottom - 2].every((y) => element.contains(document.elementFromPoint(middle, y)));
  });
}

export function times(count, make) {
  return Promise.all(Array.from({ length: count }, (_, n) => make(n)));
}
