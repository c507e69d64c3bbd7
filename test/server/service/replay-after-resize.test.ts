import { expect, test } from 'vitest';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { testBroker } from '../../support/broker.ts';

test.each([
  ['has been used since', false],
  ['has been quiet since', true],
])(
  'the replay of a key that a selector moved, and that %s, stays in one queue',
  async (_, isResizedAgain) => {
    const { address: nameServer } = await testBroker();
    const subscription = { group: 'billing', topic: 'orders' };
    await using admin = new Admin({ nameServer });
    await using producer = new Producer({ nameServer });
    await admin.createTopic('orders', { queues: 2, keyProperty: 'order' });
    const send = (body: string) =>
      producer.send({ topic: 'orders', body, properties: { order: 'A' } }, { selector: (all) => all.at(-1) });
    const seen: string[] = [];
    await using consumer = new PushConsumer({ nameServer, ...subscription, ordering: 'queue' });
    await consumer.start(({ body, queue }) => void seen.push(`${body.toString()} in ${queue.queueId}`));

    await send('created');
    await admin.resizeTopic('orders', 3);
    await send('paid');
    if (isResizedAgain) await admin.resizeTopic('orders', 4);
    await admin.replayKey({ ...subscription, key: 'A', from: 'first' });

    await expect.poll(() => seen).toEqual(['created in 1', 'paid in 2', 'created in 2', 'paid in 2']);
  },
);
