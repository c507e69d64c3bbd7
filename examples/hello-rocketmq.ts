// RocketMQ's own example of ordered messages: a selector keeps each order id on one queue, and the
// messages are read once by push and once by pull.
//
//     In a clone: npm run build && npx tsx examples/hello-rocketmq.ts
//     Installed:  npx tsx node_modules/ordermq/examples/hello-rocketmq.ts
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { Admin, Producer, PullConsumer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

// This takes the usual port, 9876, so stop any `ordermq serve` first.
await using _broker = await startBroker();
const nameServer = 'localhost';
const topic = 'Topic A';
const group = 'Group A';
const bodies = Array.from({ length: 100 }, (_, i) => `Hello RocketMQ ${i}`);

await using producer = new Producer({ nameServer });
for (const [i, body] of bodies.entries()) {
  await producer.send(
    { topic, tag: 'TagA', body },
    { selector: (queues, _message, orderId) => queues[orderId % queues.length], arg: i % 10 },
  );
}

// By push: the consumer locks each queue, and calls the handler with one message of it at a time.
const pushed: string[] = [];
const events = new EventEmitter();
const allPushed = once(events, 'done');
const pushConsumer = new PushConsumer({ nameServer, group, topic, tags: 'TagA', ordering: 'queue' });
await pushConsumer.start((message) => {
  if (pushed.push(message.body.toString()) === bodies.length) events.emit('done');
});
await allPushed;
await pushConsumer.close();
checkOrder('By push', pushed);

// The group has finished, so move it back to read the messages again.
await using admin = new Admin({ nameServer });
await admin.resetGroup({ group, topic, to: 'first' });

// By pull: the program walks each queue, and commits how far it has come.
const pulled: string[] = [];
await using pullConsumer = new PullConsumer({ nameServer, group });
for (const queue of await pullConsumer.queues(topic)) {
  let offset = (await pullConsumer.committed(queue)) ?? 0;
  for (;;) {
    const { messages, nextOffset } = await pullConsumer.pull(queue, offset, { tags: 'TagA', waitMs: 0 });
    if (nextOffset === offset) break;
    pulled.push(...messages.map((message) => message.body.toString()));
    await pullConsumer.commit(queue, nextOffset);
    offset = nextOffset;
  }
}
checkOrder('By pull', pulled);

function checkOrder(title: string, received: string[]): void {
  console.log(`${title}, ${received.length} messages:`);
  for (let orderId = 0; orderId < 10; orderId++) {
    const isOfOrder = (body: string): boolean => body.endsWith(String(orderId));
    const ofOrder = received.filter(isOfOrder);
    console.log(`  order ${orderId}: ${ofOrder.join(' ').replaceAll(' Hello RocketMQ', ',')}`);
    assert.deepEqual(ofOrder, bodies.filter(isOfOrder));
  }
}
