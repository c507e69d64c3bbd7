import { expect, test } from 'vitest';
import { testSetup } from './run.ts';

const [topic, group] = ['orders', 'billing'];

test('after a correction, the hint blames the expression that did the filtering', async () => {
  const { producer, consume, ordermq, subscription } = await testSetup();
  await producer.send({ topic, tag: 'paid', body: '1' });
  const mistyped = await consume({ group, topic, tags: 'payed' }, () => {});
  await expect.poll(() => subscription(group)).toMatchObject({ filtered: 1 });
  await mistyped.close();
  await consume({ group, topic, tags: 'paid' }, () => {});

  const { stdout } = await ordermq('group', 'describe', group);
  expect(stdout).toContain('The earlier tag expression "payed" left out 1 message.');
  expect(stdout).not.toMatch(/"paid" left out|correct the expression/);
});

test("consume does not replace a running service's tags", async () => {
  const { producer, consume, ordermq, subscription } = await testSetup();
  await producer.send({ topic, tag: 'paid', body: '1' });
  const service = await consume({ group, topic, tags: 'paid || refunded' }, () => {});
  await expect.poll(() => subscription(group)).toMatchObject({ lag: 0 });
  const look = (tags) => ordermq('consume', topic, '--group', group, '--tags', tags, '--count', '1');
  expect(await look('paid')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('is running with the tags "paid || refunded"'),
  });
  expect(await subscription(group)).toMatchObject({ tags: 'paid || refunded' });

  await service.close();
  await producer.send({ topic, tag: 'paid', body: '2' });
  expect(await look('paid')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('change from "paid || refunded" to "paid"'),
  });
});
