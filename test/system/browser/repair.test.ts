// A repair takes the same few steps at any size.
import { expect, test } from 'vitest';
import { RetryLater } from '../../../src/index.ts';
import { DEAD_LETTERING, declinePayments, stage } from '../../server/http/stage.ts';
import { click, confirm, goTo, isInView, openConsole, searchFor, textOf, times } from './browser.ts';

const pay = (producer, key, topic = 'orders') => producer.send({ topic, key, tag: 'paid', body: key });

test('one action and its confirmation release 100,000 parked keys', { timeout: 240_000 }, async () => {
  const { broker, admin, producer, consume } = await stage();
  const billing = () =>
    expect.poll(async () => (await admin.describeGroup('billing')).topics[0], {
      timeout: 100_000,
      interval: 500,
    });
  for (let batch = 0; batch < 20; batch++) await times(5000, (n) => pay(producer, `order-${batch}-${n}`));
  await producer.send({ topic: 'orders', key: 'order-0-0', tag: 'shipped', body: 'shipped' });
  let outage: Error | undefined = new Error('the database is down');
  const ofFirstKey = [];
  await consume(
    'billing',
    ({ key, tag }) => {
      if (outage) throw outage;
      if (key === 'order-0-0') ofFirstKey.push(tag);
    },
    { concurrency: 256 },
  );
  await billing().toMatchObject({ lanes: { parked: 100_000 } });

  const page = await openConsole(broker);
  await textOf(page.getByRole('row')).toContain('billing orders 100,000 lanes parked');
  outage = undefined;
  await click(page, 'button', 'Retry all…');
  await textOf(page.getByRole('dialog')).toContain('Parked lanes 100,000');
  await click(page.getByRole('dialog'), 'button', 'Retry');
  await page.getByText('100,000 lanes released').waitFor({ timeout: 100_000 });
  await billing().toMatchObject({ lag: 0, skipped: 0 });
  expect(ofFirstKey).toEqual(['paid', 'shipped']);
});

test("a group's lanes are paged to their end, and those with one error are released", async () => {
  const { broker, producer, consume, reaches } = await stage();
  await times(120, (n) => pay(producer, `order-${n}`));
  let isBroken = true;
  await consume('billing', ({ key }) => {
    if (isBroken) throw new Error(key.endsWith('7') ? 'card declined' : 'the database is down');
  });
  await reaches('billing', { lanes: { parked: 120 } });
  const page = await openConsole(broker, 'group?group=billing');
  await textOf(page.getByRole('row')).toMatch(/the database is down 108 0 .*card declined 12 0/);

  const keys = new Set();
  const readPage = async () => {
    for (const key of await page.locator('a.key').allInnerTexts()) keys.add(key);
    return keys.size;
  };
  for (const count of [50, 100]) {
    await expect.poll(readPage).toBe(count);
    await click(page, 'button', 'Next');
  }
  await expect.poll(readPage).toBe(120);
  await page.getByLabel('Error includes').fill('declined');
  await expect.poll(() => page.locator('a.key').count()).toBe(12);
  await page.getByLabel('Error includes').clear();

  isBroken = false;
  await confirm(page.getByRole('row', { name: 'the database is down' }), 'Retry these…', 'Retry');
  await textOf(page.getByRole('status')).toContain('108 lanes released');
  await reaches('billing', { lag: 12, lanes: { parked: 12 } });
});

test('the 250th dead letter is reached by pages or by a filter, and has actions of its own', async () => {
  const { broker, admin, producer, consume, reaches } = await stage({ defaultQueues: 1 });
  await times(300, (n) => pay(producer, `order-${n + 1}`));
  const consumer = await consume('billing', declinePayments, { ...DEAD_LETTERING, ordering: 'queue' });
  await reaches('billing', { deadLettered: 300 });
  await consumer.close();
  const page = await openConsole(broker, 'dead-letters');
  const main = page.getByRole('main');

  for (const first of ['order-1', 'order-101']) {
    await textOf(page.locator('a.key').first()).toBe(first);
    await click(page, 'button', 'Next');
  }
  await confirm(page.getByRole('row', { name: 'order-250' }), 'Redrive…', 'Redrive');
  await textOf(main).toContain('299 dead letters');
  expect(await admin.listKeys({ group: 'billing', topic: 'orders' })).toMatchObject([
    { head: { key: 'order-250' } },
  ]);

  await page.getByLabel('Key', { exact: true }).fill('order-251');
  await page.keyboard.press('Enter');
  await textOf(page.locator('a.key')).toBe('order-251');
  await confirm(page, 'Purge these…', 'Purge');
  await textOf(main).toContain('Nothing matches the filter');
  expect((await admin.describeGroup('billing')).deadLetters).toBe(298);
});

test('a letter from a deleted topic does not block those behind it', async () => {
  const { broker, admin, producer, consume } = await stage();
  for (const [index, topic] of ['refunds', 'orders'].entries()) {
    await pay(producer, `${topic}-1`, topic);
    const consumer = await consume('billing', declinePayments, { ...DEAD_LETTERING, topic });
    await expect.poll(async () => (await admin.describeGroup('billing')).deadLetters).toBe(index + 1);
    await consumer.close();
  }
  await admin.deleteTopic('refunds');
  const page = await openConsole(broker, 'dead-letters');
  await confirm(page, 'Redrive all…', 'Redrive');
  await textOf(page.getByRole('status')).toContain('1 message redriven. 1 cannot return');
  await textOf(page.locator('a.key')).toBe('refunds-1');
});

test('a long story opens at the message that matters, and all of it can be reached', async () => {
  const { broker, producer, consume, reaches } = await stage();
  const send = (n) =>
    producer.send({ topic: 'orders', key: 'order-1', tag: n === 4 ? 'paid' : 'note', body: `#${n + 1}` });
  const sent = await times(300, send);
  const keyless = await producer.send({ topic: 'orders', body: 'no key here' });
  await consume('billing', declinePayments);
  await reaches('billing', { lag: 296, lanes: { parked: 1 } });
  const page = await openConsole(broker, 'key?topic=orders&key=order-1');
  const focus = page.locator('.timeline > [aria-current=true]');
  await textOf(focus).toMatch(/billing · Parked #5 /);

  const bodies = new Set();
  const readPage = async () => {
    for (const body of await page.locator('.timeline .block').allInnerTexts()) bodies.add(body);
    return bodies.size;
  };
  for (let count = await readPage(); count < 300; count = bodies.size) {
    await click(page, 'button', 'Newer');
    await expect.poll(readPage).toBeGreaterThan(count);
  }

  await searchFor(page, sent[149].id);
  await textOf(focus).toContain('#150 ');
  expect(await isInView(focus)).toBe(true);
  await searchFor(page, keyless.id);
  await textOf(focus).toContain('no key here');
});

test('each mark is true, for each group, through a skip, a redrive, a purge and a reset', async () => {
  const { broker, admin, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  let isBroken = true;
  const handler = (message) => isBroken && declinePayments(message);
  await consume('audit', handler, DEAD_LETTERING);
  await consume('billing', handler);
  await consume('mail', handler);
  await reaches('audit', { lag: 0, deadLettered: 1 });
  const page = await openConsole(broker, 'key?topic=orders&key=order-1');
  const marksOf = (index) => textOf(page.locator('.timeline > li').nth(index).locator('.marks'));
  await marksOf(1).toBe('audit · Dead-lettered billing · Parked mail · Parked');

  await confirm(page.getByRole('article', { name: 'billing' }), 'Skip…', 'Skip it');
  await click(page.getByRole('article', { name: 'mail' }), 'button', 'Skip…');
  await page.getByRole('checkbox').check();
  await click(page, 'button', 'Skip it');
  await marksOf(1).toBe('audit · Dead-lettered billing · Skipped mail · Dead-lettered');

  isBroken = false;
  await admin.redriveDeadLetters({ group: 'mail' });
  await admin.purgeDeadLetters({ group: 'audit' });
  await marksOf(1).toBe(
    'audit · Dead-lettered, then purged billing · Skipped mail · Dead-lettered, then redriven',
  );
  await marksOf(3).toBe('mail · Handled');
  await textOf(page.locator('.timeline > li').nth(3)).toContain('redriven for mail alone');

  await admin.resetGroup({ group: 'audit', topic: 'orders', to: 'first' });
  await marksOf(1).toMatch(/^audit · Handled billing · Skipped/);
});

test('a key is replayed for one group, from its start or from a time', async () => {
  const { broker, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  const handled = { audit: [], billing: [] };
  for (const group of ['audit', 'billing']) await consume(group, ({ tag }) => void handled[group].push(tag));
  await reaches('billing', { lag: 0 });
  const page = await openConsole(broker, 'key?topic=orders&key=order-1');
  const billing = page.getByRole('article', { name: 'billing' });

  await click(billing, 'button', 'Replay…');
  await page.getByLabel('From').fill('2099-01-01T00:00');
  await click(page.getByRole('dialog'), 'button', 'Replay');
  await textOf(page.getByRole('status')).toContain('Nothing was done');
  await confirm(billing, 'Replay…', 'Replay');
  await textOf(page.locator('.timeline')).toContain('replayed for billing alone');
  const story = ['created', 'paid', 'shipped'];
  await expect.poll(() => handled).toEqual({ audit: story, billing: [...story, ...story] });
});

test('a global topic names the key that it is parked on, and a key behind it offers no skip', async () => {
  const { broker, admin, producer, consume, reaches } = await stage();
  await admin.createTopic('orders', { global: true });
  await pay(producer, 'A');
  await pay(producer, 'B');
  await consume('billing', declinePayments);
  await reaches('billing', { lanes: { parked: 1 } });
  const page = await openConsole(broker);
  await textOf(page.locator('a.key')).toBe('A');

  await goTo(page, 'key?topic=orders&key=B');
  const standing = page.getByRole('article');
  await textOf(standing).toMatch(/Blocked.*Waits for A/);
  await textOf(standing.getByRole('button')).toBe('Replay…');
  await click(standing, 'link', 'A');
  await click(page, 'button', 'Skip…');
  await textOf(page.getByRole('dialog')).toContain('Key A');
});

test('a key that waits by RetryLater says until when, and can be tried now', async () => {
  const { broker, producer, consume, reaches } = await stage();
  await pay(producer, 'order-1');
  let calls = 0;
  await consume('billing', () => {
    if (++calls === 1) throw new RetryLater({ delayMs: 630_000 });
  });
  const page = await openConsole(broker, 'group?group=billing');
  await textOf(page.getByRole('row')).toMatch(/order-1 Postponed .* Next try in 10 minutes/);
  await click(page, 'link', 'order-1');
  await click(page, 'button', 'Retry now');
  await reaches('billing', { lag: 0 });
});
