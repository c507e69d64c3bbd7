import { expect, test } from 'vitest';
import { stage } from '../../server/http/stage.ts';
import { clientsOf } from '../../support/clients.ts';
import { grpcProducer } from '../../support/grpc-producer.ts';
import { click, openConsole, textOf } from './browser.ts';

test('each parked unordered message has a page of its own, which skips it alone', async () => {
  const { broker, reaches } = await stage();
  const { admin, consume } = clientsOf(broker.address);
  const subscription = { group: 'billing', topic: 'orders' };
  const grpc = grpcProducer(broker.address);
  await grpc.sendAll(grpc.message('first'), grpc.message('second'));
  await consume({ ...subscription, retry: { maxAttempts: 1 } }, () => Promise.reject('No such account'));
  await reaches('billing', { lanes: { parked: 2 } });
  const [first, second] = await admin.listKeys(subscription);

  const page = await openConsole(broker);
  await click(page.getByRole('main'), 'link', `Unordered message at ${second!.unordered!.position}`);
  const standing = page.getByRole('article', { name: 'billing' });
  await textOf(page.getByRole('main')).toMatch(/Parked.*No such account.*second/);
  await click(standing, 'button', 'Skip…');
  await click(page.getByRole('dialog'), 'button', 'Skip it');
  await reaches('billing', { skipped: 1 });
  expect(await admin.listKeys(subscription)).toEqual([first]);
});
