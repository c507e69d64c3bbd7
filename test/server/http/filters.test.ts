import { expect, test } from 'vitest';
import { declinePayments, stage } from './stage.ts';

test("a key's story marks what a group's SQL92 filter leaves out", async () => {
  const { get, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  await consume('billing', declinePayments, { filter: "TAGS <> 'shipped' AND __SHARDINGKEY = 'order-1'" });
  await reaches('billing', { filtered: 1, lanes: { parked: 1 } });
  const { messages } = await get('key', { topic: 'orders', key: 'order-1' });
  expect(messages.map(({ progress }) => progress)).toEqual([['finished'], ['head'], ['filtered']]);
});
