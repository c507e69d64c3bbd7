import { expect, test } from 'vitest';
import { testSetup } from './run.ts';

test('message find shows when a waiting message is due', async () => {
  const { producer, ordermq, json } = await testSetup();
  const deliverAt = new Date(Date.now() + 3_600_000);
  const { id } = await producer.send({ topic: 'orders', key: 'A', body: 'unpaid', deliverAt });

  const [found, byKey, byId] = await Promise.all([
    json('message', 'find', 'orders', '--key', 'A'),
    ordermq('message', 'find', 'orders', '--key', 'A'),
    ordermq('message', 'find', 'orders', '--id', id),
  ]);
  expect(found).toMatchObject([{ id, dueAt: deliverAt.toISOString() }]);
  expect(byKey.stdout).toMatch(/\bdue\b/i);
  expect(byId.stdout).toMatch(/^\s*Due\b.*\d/m);
});
