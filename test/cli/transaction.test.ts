import { expect, test } from 'vitest';
import { stockProducer } from '../support/stock-producer.ts';
import { testSetup } from './run.ts';

test('transactions are listed, counted and decided', async () => {
  const { nameServer, admin, ordermq, json } = await testSetup();
  const java = stockProducer(nameServer);
  for (const name of ['A1', 'B1']) await java.half(name);

  const [[a, b], page, described] = await Promise.all([
    json('transaction', 'list', 'orders'),
    ordermq('transaction', 'list', 'orders', '--limit', '1'),
    ordermq('topic', 'describe', 'orders'),
  ]);
  expect(page.stdout).toMatch(/open .* checkout .* id-A1 +A1\n$/);
  expect(page.stderr).toContain(`--after ${a.id}`);
  expect(described.stdout).toMatch(/Open transactions: +2/);

  const [, , wrong] = await Promise.all([
    json('transaction', 'commit', 'orders', a.id),
    json('transaction', 'rollback', 'orders', b.id),
    ordermq('transaction', 'commit', 'orders', 'id-A1'),
  ]);
  expect(wrong.stderr).toContain('what the list of them gives');
  expect((await admin.listTransactions({ topic: 'orders' })).total).toBe(0);
  expect(await admin.findMessages({ topic: 'orders', key: 'A' })).toHaveLength(1);
  expect(await admin.findMessages({ topic: 'orders', key: 'B' })).toEqual([]);
});
