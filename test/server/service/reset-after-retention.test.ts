import { expect, test } from 'vitest';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { testBroker } from '../../support/broker.ts';

test.each(['first', new Date(1)] as const)(
  'a reset to %s keeps an unfinished message that retention has deleted all around',
  async (to) => {
    const { address: nameServer } = await testBroker({
      retentionMs: 1,
      segmentBytes: 4096,
      defaultQueues: 1,
    });
    const subscription = { group: 'billing', topic: 'orders' };
    await using admin = new Admin({ nameServer });
    await using producer = new Producer({ nameServer });
    await using consumer = new PushConsumer({
      nameServer,
      ...subscription,
      retry: { maxAttempts: 1 },
      onNotice() {},
    });
    let attempts = 0;
    await consumer.start(({ key }) => {
      if (key === 'stuck' && ++attempts === 1) throw new Error('declined');
    });
    await producer.send({ topic: 'orders', key: 'stuck', body: 'paid' });
    await producer.send({ topic: 'orders', key: 'healthy', body: 'x'.repeat(5000) });
    await expect.poll(async () => (await admin.describeTopic('orders')).queues[0].minOffset).toBe(2);

    await admin.resetGroup({ ...subscription, to });

    await expect.poll(() => attempts).toBe(2);
  },
);
