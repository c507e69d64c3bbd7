// The usual way to use ordermq: give each message a key. Messages of one key are handled one after
// another, and different keys side by side.
//
//     In a clone: npm run build && npx tsx examples/orders-by-key.ts
//     Installed:  npx tsx node_modules/ordermq/examples/orders-by-key.ts
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Producer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

await using broker = await startBroker({ port: 0 });
const nameServer = broker.address;
const steps = ['created', 'paid', 'completed'];
const history: Record<string, string[]> = { 'order-1': [], 'order-2': [], 'order-3': [] };

// Sends need not be awaited one by one: they are stored in the order of the calls.
await using producer = new Producer({ nameServer });
await Promise.all(
  steps.flatMap((step) =>
    Object.keys(history).map((key) => producer.send({ topic: 'orders', key, body: step })),
  ),
);

const events = new EventEmitter();
const allHandled = once(events, 'done');
await using consumer = new PushConsumer({ nameServer, group: 'billing', topic: 'orders' });
await consumer.start(async ({ key, body }) => {
  await sleep(Math.random() * 20); // Your work goes here. Throw, and the message is tried again in its place.
  console.log(`${key} ${body.toString()}`);
  history[key!]!.push(body.toString());
  if (Object.values(history).every(({ length }) => length === steps.length)) events.emit('done');
});
await allHandled;

for (const handled of Object.values(history)) assert.deepEqual(handled, steps);
