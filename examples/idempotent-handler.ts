// Delivery is at least once: after a crash or a reset, a handler may get a message again. `idempotent` drops
// what the group has already applied. For state in PostgreSQL, see docs/idempotence.md.
//
//     In a clone: npm run build && npx tsx examples/idempotent-handler.ts
//     Installed:  npx tsx node_modules/ordermq/examples/idempotent-handler.ts
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Admin, idempotent, MemoryIdempotenceStore, Producer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

await using broker = await startBroker({ port: 0 });
const nameServer = broker.address;
const topic = 'deposits';
const group = 'ledger';

await using producer = new Producer({ nameServer });
for (const body of ['100', '20', '3']) await producer.send({ topic, key: 'account-1', body });

let balance = 0;
await using consumer = new PushConsumer({ nameServer, group, topic });
await consumer.start(
  idempotent(({ body }) => {
    balance += Number(body.toString());
  }, new MemoryIdempotenceStore()),
);

await using admin = new Admin({ nameServer });
await untilCaughtUp();
console.log(`Balance after three deposits: ${balance}`);

await admin.resetGroup({ group, topic, to: 'first' });
await untilCaughtUp();
console.log(`Balance after they were all delivered again: ${balance}`);

assert.equal(balance, 123);

async function untilCaughtUp(): Promise<void> {
  while ((await admin.describeGroup(group)).topics.some(({ lag }) => lag > 0)) await sleep(10);
}
