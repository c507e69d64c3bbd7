// What a new user writes first. The tests compile it against the installed package, and run it.
import { Producer, PushConsumer } from 'ordermq';
import { startBroker } from 'ordermq/broker';

const broker = await startBroker({ port: 0 });
const nameServer = broker.address;

const producer = new Producer({ nameServer });
for (const body of ['created', 'paid', 'completed']) {
  await producer.send({ topic: 'orders', key: 'order-17', body });
}

const consumer = new PushConsumer({ nameServer, group: 'billing', topic: 'orders' });
await new Promise<void>((resolve, reject) => {
  const started = consumer.start(({ key, body }) => {
    console.log(key, body.toString());
    if (body.toString() === 'completed') resolve();
  });
  started.catch(reject);
});

await consumer.close();
await producer.close();
await broker.close();

// @ts-expect-error The types are real ones: a message needs a body.
export const incomplete = () => producer.send({ topic: 'orders' });
