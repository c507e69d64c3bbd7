import { expect, test } from 'vitest';
import { clientsOf } from '../../support/clients.ts';
import { testCluster } from './support/rig.ts';

test.for([123, 255])('a group with a name of %i bytes has a route to its dead letters', async (length) => {
  const cluster = await testCluster();
  await cluster.broker();
  const { admin, producer, consume } = clientsOf((await cluster.broker()).address);
  const group = 'g'.repeat(length);
  await producer.send({ topic: 'orders', key: 'a', body: 'x' });
  const retry = { maxAttempts: 1, onExhausted: 'dead-letter' } as const;
  await consume({ group, topic: 'orders', retry }, () => Promise.reject(new Error('declined')));
  await expect.poll(async () => (await admin.describeGroup(group)).deadLetters).toBe(1);
  expect(await admin.describeTopic(`%DLQ%${group}`)).toMatchObject({ queues: [{ maxOffset: 1 }] });
  expect(await admin.findMessages({ topic: `%DLQ%${group}`, key: 'a' })).toHaveLength(1);
});
