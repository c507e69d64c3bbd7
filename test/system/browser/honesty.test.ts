// The console does what its question said and no more, and shows no figure that it cannot know.
import { expect, test } from 'vitest';
import { ACCOUNTS, DEAD_LETTERING, declinePayments, stage } from '../../server/http/stage.ts';
import { announceBroadcaster } from '../../support/broadcaster.ts';
import { stockProducer } from '../../support/stock-producer.ts';
import { click, goTo, logIn, openConsole, textOf } from './browser.ts';

test.for([
  ['Purge', '299 messages discarded'],
  ['Redrive', '299 messages redriven'],
])('%s leaves the letters that die while its question is open', async ([action, outcome]) => {
  const { broker, admin, producer, consume, reaches } = await stage();
  const pay = (prefix, length) =>
    Promise.all(
      Array.from({ length }, (_, n) =>
        producer.send({ topic: 'orders', key: prefix + n, tag: 'paid', body: 'x' }),
      ),
    );
  await pay('early-', 299);
  const consumer = await consume('billing', declinePayments, DEAD_LETTERING);
  await reaches('billing', { deadLettered: 299 });
  const page = await openConsole(broker, 'dead-letters');
  await click(page, 'button', `${action} all…`);

  await pay('late-', 5);
  await textOf(page.getByRole('main')).toContain('304 dead letters');
  await consumer.close();
  await textOf(page.getByRole('dialog')).toContain('299');
  await click(page.getByRole('dialog'), 'button', action);
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  const { deadLetters } = await admin.listDeadLetters({ group: 'billing' });
  expect(deadLetters.map(({ key }) => key).sort()).toEqual([0, 1, 2, 3, 4].map((n) => `late-${n}`));
  await textOf(page.getByRole('status')).toContain(outcome);
});

test('growth that was confirmed does not shrink a topic that has grown meanwhile', async () => {
  const { broker, admin } = await stage();
  await admin.createTopic('orders', { queues: 4 });
  const page = await openConsole(broker, 'topic?topic=orders');
  await click(page, 'button', 'Resize…');
  await admin.resizeTopic('orders', 16);
  await click(page.getByRole('dialog'), 'button', 'Resize');
  await textOf(page.getByRole('alert')).toContain('has been resized to 16 meanwhile');
  expect((await admin.describeTopic('orders')).queues).toHaveLength(16);
});

test('a resize that could break order takes a tick as well', async () => {
  const { broker, admin } = await stage();
  await admin.createTopic('orders', { queues: 4 });
  await announceBroadcaster(broker.address, 'orders');
  const page = await openConsole(broker, 'topic?topic=orders');
  await click(page, 'button', 'Resize…');
  await click(page.getByRole('dialog'), 'button', 'Resize');
  await textOf(page.getByRole('alert')).toContain('broadcasting consumers');
  await page.getByRole('checkbox').check();
  await click(page.getByRole('dialog'), 'button', 'Resize');
  await textOf(page.getByRole('main')).toContain('Queues 8');
});

test('an account that may see no group is not told that there is none, or no lag', async () => {
  const reader = { accessKey: 'reader', secretKey: 'reader-secret' };
  const accounts = [...ACCOUNTS, { ...reader, topics: { orders: ['read'] } }];
  const { broker, admin, sendOrder } = await stage({ accounts, defaultQueues: 1 });
  await Promise.all(Array.from({ length: 50 }, (_, n) => sendOrder(`order-${n}`)));
  await admin.resetGroup({ group: 'payroll', topic: 'orders', to: 'first' });
  const page = await openConsole(broker);
  await logIn(page, reader);

  const main = page.getByRole('main');
  for (const [place, truth] of Object.entries({
    '': /Lag – .*None that this account may see/,
    topics: /orders 1 \S+ 150 –/,
    groups: /Groups .*None that this account may see/,
    'topic?topic=orders': /150 .*Groups None that this account may see/,
    'key?topic=orders&key=order-1': /order-1 None that this account may see/,
  })) {
    await goTo(page, place);
    await textOf(main).toMatch(truth);
    await textOf(main).not.toMatch(/payroll|no groups yet|No group consumes|Nothing is stuck/);
  }
});

test('all is not well while a transaction is set aside, which the metrics count too', async () => {
  const checks = { transactionFirstCheckMs: 1, transactionCheckIntervalMs: 1, transactionChecksMax: 1 };
  const { broker, admin, http } = await stage(checks);
  const java = stockProducer(broker.address);
  await java.half('A1');
  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  const main = (await openConsole(broker)).getByRole('main');
  await textOf(main).toContain('Nothing is stuck');
  expect((await http('/metrics')).text).toContain('ordermq_topic_open_transactions{topic="orders"} 1');
  expect((await http('/metrics')).text).toMatch(/oldest_transaction_seconds\{topic="orders"\} (?!0\n)\d/);

  await java.heartbeat();
  await textOf(main).toContain('orders has 1 transaction set aside');
  await textOf(main).not.toContain('Nothing is stuck');
  expect((await http('/metrics')).text).toContain('ordermq_topic_set_aside_transactions{topic="orders"} 1');
});
