// A message that keeps failing holds up its key until an operator steps in. Where moving on matters more
// than order, it can be set aside as a dead letter instead, and redriven once the fault is fixed.
//
//     In a clone: npm run build && npx tsx examples/dead-letters.ts
//     Installed:  npx tsx node_modules/ordermq/examples/dead-letters.ts
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Admin, Producer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

await using broker = await startBroker({ port: 0 });
const nameServer = broker.address;
const topic = 'emails';
const group = 'mailer';

await using producer = new Producer({ nameServer });
for (const body of ['welcome', 'invoice', 'survey']) await producer.send({ topic, key: 'customer-7', body });

const templates = new Set(['welcome', 'survey']);
const mailed: string[] = [];
await using consumer = new PushConsumer({
  nameServer,
  group,
  topic,
  retry: { maxAttempts: 3, delayMs: 10, onExhausted: 'dead-letter' },
});
await consumer.start(({ body }) => {
  const template = body.toString();
  if (!templates.has(template)) throw new Error(`there is no template for ${template}`);
  console.log(`Mailed the ${template}`);
  mailed.push(template);
});
while (mailed.length < 2) await sleep(10);

await using admin = new Admin({ nameServer });
for (const letter of (await admin.listDeadLetters({ group })).deadLetters) {
  console.log(`Dead letter of ${letter.key}, after ${letter.attempts} attempts: ${letter.lastError}`);
}

templates.add('invoice');
await admin.redriveDeadLetters({ group });
while (mailed.length < 3) await sleep(10);

assert.deepEqual(mailed, ['welcome', 'survey', 'invoice']);
