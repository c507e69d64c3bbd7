// RocketMQ's own example of ordered messages, on ordermq, with each side in either language.
import { afterAll, beforeAll, describe, test, vi } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { Producer, PullConsumer, PushConsumer } from '../../../src/index.ts';
import { type JavaClients, startJavaClients } from './support/java-clients.ts';
import { CLIENT_VERSIONS } from './support/maven.ts';

const QUEUES = 4;
const MESSAGES = Array.from({ length: 100 }, (_, i) => ({
  tag: 'TagA',
  body: `Hello RocketMQ ${i}`,
  orderId: i % 10,
}));

interface Setting {
  java: JavaClients;
  nameServer: string;
  topic: string;
  group: string;
}
type Received = { body: string; tag?: string; queueId: number };

const PRODUCERS: Record<string, (setting: Setting) => Promise<unknown>> = {
  async Java({ java, topic }) {
    const producer = await java.producer();
    await producer.send(MESSAGES.map((message) => ({ topic, ...message })));
    await producer.close();
  },
  async TypeScript({ nameServer, topic }) {
    await using producer = new Producer({ nameServer });
    const selector = (queues, _message, orderId) => queues[orderId % queues.length];
    await Promise.all(
      MESSAGES.map(({ orderId, ...message }) =>
        producer.send({ topic, ...message }, { selector, arg: orderId }),
      ),
    );
  },
};

const CONSUMERS: Record<string, (setting: Setting) => Promise<Received[]>> = {
  async 'Java push'({ java, group, topic }) {
    const consumer = await java.orderlyConsumer({ group, topic, tags: 'TagA' });
    await untilComplete(consumer.handled);
    await consumer.close();
    return consumer.handled;
  },
  'Java pull': ({ java, group, topic }) => java.pullAll({ group, topic, tags: 'TagA' }),
  async 'TypeScript push'({ nameServer, group, topic }) {
    const received: Received[] = [];
    await using consumer = new PushConsumer({ nameServer, group, topic, tags: 'TagA', ordering: 'queue' });
    await consumer.start((message) => void received.push(plain(message)));
    await untilComplete(received);
    return received;
  },
  async 'TypeScript pull'({ nameServer, group, topic }) {
    const received: Received[] = [];
    await using consumer = new PullConsumer({ nameServer, group });
    for (const queue of await consumer.queues(topic)) {
      const { messages } = await consumer.pull(queue, 0, { tags: 'TagA', maxMessages: MESSAGES.length });
      received.push(...messages.map(plain));
    }
    return received;
  },
};

const PAIRS = Object.keys(PRODUCERS)
  .flatMap((from) => Object.keys(CONSUMERS).map((to) => [from, to]))
  .filter((pair) => pair.join().includes('Java'));
const CLIENTS = CLIENT_VERSIONS.flatMap((version) => [
  { version, headers: 'JSON' },
  { version, headers: 'ROCKETMQ' },
]);

describe.for(CLIENTS)('Java $version with $headers headers', ({ version, headers }) => {
  let broker;
  let java: JavaClients;
  beforeAll(async () => {
    broker = await startBroker({ port: 0 });
    const properties = { 'rocketmq.serialize.type': headers };
    java = await startJavaClients({ version, nameServer: broker.address, properties });
  });
  afterAll(async () => {
    await java?.kill();
    await broker?.close();
  });

  test.concurrent.for(PAIRS)('from %s to %s', async ([from, to], { expect }) => {
    const topic = `${from}-to-${to.replace(' ', '-')}`;
    const setting = { java, nameServer: broker.address, topic, group: `${topic}-group` };
    await PRODUCERS[from](setting);
    const received = await CONSUMERS[to](setting);

    const byQueue = (messages: Received[]) =>
      messages
        .map(({ body, tag, queueId }) => ({ body, tag, queueId }))
        .sort((a, b) => a.queueId - b.queueId);
    const sent = MESSAGES.map((message) => ({ ...message, queueId: message.orderId % QUEUES }));
    expect(byQueue(received)).toEqual(byQueue(sent));
  });

  test('a key picks the same queue in both languages', async ({ expect }) => {
    const topic = 'hashed';
    // The hash code of "polygenelubricants" is the one whose absolute value is negative.
    const keys = ['order-17', '订单-17', '😀', 'polygenelubricants', 'a key long enough to overflow', '0'];
    await java.createTopic(topic, 7);
    await using producer = new Producer({ nameServer: broker.address });
    const ours = await Promise.all(keys.map((key) => producer.send({ topic, key, body: key })));
    const theirs = await (
      await java.producer()
    ).send(keys.map((hashKey) => ({ topic, hashKey, body: hashKey })));
    expect(ours.map(({ queue }) => queue.queueId)).toEqual(theirs.map(({ queueId }) => queueId));
  });
});

function untilComplete(received: Received[]) {
  return vi.waitUntil(() => received.length >= MESSAGES.length, { timeout: 60_000 });
}

function plain({ body, tag, queue }): Received {
  return { body: String(body), tag, queueId: queue.queueId };
}
