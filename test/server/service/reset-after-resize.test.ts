import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { testBroker } from '../../support/broker.ts';

test.each(['key', 'queue'] as const)(
  'by %s, a reset replays an old queue only once the handler in the new one has ended',
  async (ordering) => {
    const { address: nameServer } = await testBroker({ defaultQueues: 1 });
    const subscription = { group: 'billing', topic: 'orders' };
    await using admin = new Admin({ nameServer });
    await using producer = new Producer({ nameServer });
    const send = (body: string) =>
      producer.send({ topic: 'orders', body }, { selector: (queues) => queues.at(-1) });
    await send('created');
    await admin.resizeTopic('orders', 2);
    await send('paid');

    const events: string[] = [];
    await using consumer = new PushConsumer({ nameServer, ...subscription, ordering });
    await consumer.start(async ({ body }) => {
      if (events.push(`start ${body.toString()}`) === 3) {
        await admin.resetGroup({ ...subscription, to: 'first' });
        // Time for a replay to begin too early. A slow machine can only hide that, and not cause it.
        await sleep(500);
      }
      events.push(`end ${body.toString()}`);
    });

    const once = ['start created', 'end created', 'start paid', 'end paid'];
    await expect.poll(() => events).toEqual([...once, ...once]);
  },
);
