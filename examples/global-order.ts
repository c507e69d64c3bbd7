// A global topic orders every message against every other, whatever the keys, at the price of one handler
// at a time.
//
//     In a clone: npm run build && npx tsx examples/global-order.ts
//     Installed:  npx tsx node_modules/ordermq/examples/global-order.ts
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Admin, Producer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

await using broker = await startBroker({ port: 0 });
const nameServer = broker.address;
const topic = 'migrations';

await using admin = new Admin({ nameServer });
await admin.createTopic(topic, { global: true });

const changes = [
  { key: 'customers', body: 'create table customers' },
  { key: 'orders', body: 'create table orders, which refers to customers' },
  { key: 'refunds', body: 'create table refunds, which refers to orders' },
];
await using producer = new Producer({ nameServer });
await Promise.all(changes.map((change) => producer.send({ topic, ...change })));

const applied: string[] = [];
const events = new EventEmitter();
const allApplied = once(events, 'done');
await using consumer = new PushConsumer({ nameServer, group: 'replica', topic });
await consumer.start(async ({ key, body }) => {
  if (key === 'customers') await sleep(50); // On an ordinary topic, the other keys would overtake this one.
  console.log(body.toString());
  if (applied.push(key!) === changes.length) events.emit('done');
});
await allApplied;

assert.deepEqual(applied, ['customers', 'orders', 'refunds']);
