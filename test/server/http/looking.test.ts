import { expect, test } from 'vitest';
import { QUERIES } from '../../../src/server/http/api.ts';
import { stage } from './stage.ts';

test('no query of the console writes to the log or makes a group', async () => {
  const { admin, get, sendOrder } = await stage();
  await sendOrder('order-1');
  const before = await admin.clusterStatus();
  expect(before[0].position).toBeGreaterThan(0);
  const [topic, group, key] = ['orders', 'nobody', 'order-1'];
  const inputs = [
    {},
    { topic },
    { topic: 'odrers' },
    { group },
    { group, topic },
    { topic, key },
    { text: key },
  ];
  for (const name of Object.keys(QUERIES)) for (const input of inputs) await get(name, input);
  expect(await admin.listGroups()).toEqual([]);
  expect(await admin.clusterStatus()).toEqual(before);
});
