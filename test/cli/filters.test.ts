import { expect, test } from 'vitest';
import { testSetup } from './run.ts';

const [topic, group] = ['orders', 'billing'];

test("consume filters by SQL92, and does not replace a running service's filter", async () => {
  const { producer, consume, ordermq, subscription } = await testSetup();
  for (const total of ['50', '150'])
    await producer.send({ topic, key: 'A', body: total, properties: { total } });
  (await consume({ group, topic, filter: 'total > 100' }, () => {})).pause();
  const look = (...flags) => ordermq('consume', topic, '--group', group, '--count', '1', ...flags);
  expect(await look()).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('is running with the filter "total > 100"'),
  });
  expect((await look('--filter', 'total != 1')).stderr).toContain('column 7');

  for (const total of ['60', '160'])
    await producer.send({ topic, key: 'B', body: total, properties: { total } });
  expect(await look('--filter', 'total>100')).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^\w {2}1\d0\n$/),
  });
  expect(await subscription(group)).toMatchObject({ filter: 'total > 100', filtered: 2 });
  expect((await ordermq('group', 'describe', group)).stdout).toMatch(/Filter: +total > 100\n/);
});
