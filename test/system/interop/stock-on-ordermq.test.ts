// What stock clients get from ordermq that RocketMQ does not give them, and what ours read of theirs.
import { afterAll, beforeAll, describe, test, type TestContext } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { Admin, Producer, PullConsumer, PushConsumer, type ReceivedMessage } from '../../../src/index.ts';
import { BrokerProcess } from '../../support/broker-process.ts';
import { runGoScenario } from './support/go.ts';
import {
  type JavaClients,
  type JavaConsumer,
  type JavaProducer,
  startJavaClients,
} from './support/java-clients.ts';
import { CLIENT_VERSIONS } from './support/maven.ts';
import { orderViolations } from './support/order.ts';

/** A client that never rebalances by its own timer gets a queue only if the broker prompts it. */
const ONLY_WHEN_PROMPTED = { 'rocketmq.client.rebalance.waitInterval': 3_600_000 };

describe.for(CLIENT_VERSIONS)('Java %s', { concurrent: true }, (version) => {
  let broker;
  let nameServer: string;
  let admin: Admin;
  let java: JavaClients;
  let producer: JavaProducer;
  beforeAll(async () => {
    broker = await BrokerProcess.start();
    nameServer = broker.address;
    admin = new Admin({ nameServer });
    java = await startJavaClients({ version, nameServer, properties: ONLY_WHEN_PROMPTED });
    producer = await java.producer();
  });
  afterAll(async () => {
    await java?.kill();
    await admin?.close();
    await broker?.close();
  });

  /** Sends each of four queues one message, as its own key's `number`. */
  const sendRound = (topic: string, number: number) =>
    producer.send([0, 1, 2, 3].map((orderId) => ({ topic, orderId, body: `order-${orderId} ${number}` })));

  test.for(['ZLIB', 'LZ4', 'ZSTD'])('our consumers read its %s bodies', async (codec, context) => {
    const topic = `compressed-${codec}`;
    // Several of each codec's blocks.
    const body = Array.from({ length: 60_000 }, (_, n) => `订单 ${n}`).join();
    await admin.createTopic(topic, { queues: 1 });
    await (await java.producer({ codec })).send([{ topic, body }]);

    const pushed = await consume(context, { nameServer, group: topic, topic });
    await context.expect.poll(() => pushed.length).toBe(1);
    const [pulled] = await pullAll(nameServer, topic);
    context.expect([pushed[0], pulled].map((message) => String(message.body) === body)).toEqual([true, true]);
  });

  test('our Admin finds its messages by id and by KEYS', async ({ expect }) => {
    const topic = 'found';
    const [, { id }] = await producer.send([
      { topic, body: 'another', properties: { KEYS: 'order-16' } },
      { topic, body: 'wanted', properties: { KEYS: 'order-17 user-3' } },
    ]);
    for (const query of [{ id }, { key: 'user-3' }]) {
      expect((await admin.findMessages({ topic, ...query })).map(({ body }) => String(body))).toEqual([
        'wanted',
      ]);
    }
  });

  test('keyProperty gives its messages delivery by key, within one queue', async (context) => {
    const { expect } = context;
    const topic = 'keyed';
    await admin.createTopic(topic, { queues: 1, keyProperty: 'KEYS' });
    const bodies = ['A1', 'B1', 'A2', 'B2', 'B3'];
    await producer.send(bodies.map((body) => ({ topic, body, properties: { KEYS: body[0] } })));

    const hold = gate();
    const done = await consume(context, { nameServer, group: topic, topic }, ({ body }) =>
      String(body) === 'A1' ? hold.opened : undefined,
    );
    const finished = () => done.map(({ key, body }) => `${key}:${String(body)}`);
    await expect.poll(finished).toEqual(['B:B1', 'B:B2', 'B:B3']);
    hold.open();
    await expect.poll(finished).toEqual(['B:B1', 'B:B2', 'B:B3', 'A:A1', 'A:A2']);
  });

  test('a joining orderly consumer is prompted when a lock frees', async (context) => {
    const { expect } = context;
    const topic = 'prompted';
    await admin.createTopic(topic, { queues: 4 });
    await sendRound(topic, 0);
    // Whichever half the newcomer is given, one of its queues is free at once and the other only later.
    const hold = gate();
    const done = await consume(
      context,
      { nameServer, group: topic, topic, ordering: 'queue' },
      ({ queue }) => (queue.queueId === 0 || queue.queueId === 3 ? hold.opened : undefined),
    );
    await expect.poll(() => done.length).toBe(2);

    const newcomer = await java.orderlyConsumer({ group: topic, topic });
    let round = 1;
    const queuesOfNewcomer = () => sendRound(topic, round++).then(() => queuesOf(newcomer).length);
    await expect.poll(queuesOfNewcomer, { interval: 500 }).toBe(1);
    hold.open();
    await expect.poll(queuesOfNewcomer, { interval: 500 }).toBe(2);
  });

  test("a killed orderly consumer's queues move within 35 s, but not while it may trust its locks", async ({
    expect,
  }) => {
    const topic = 'killed';
    await admin.createTopic(topic, { queues: 4 });
    await using doomed = await startJavaClients({ version, nameServer });
    const startedAtMs = Date.now();
    const victim = await doomed.orderlyConsumer({ group: topic, topic });
    await sendRound(topic, 0);
    await expect.poll(() => victim.handled.length).toBe(4);
    await doomed.kill();
    const killedAtMs = Date.now();

    const heir = await java.orderlyConsumer({ group: topic, topic });
    await sendRound(topic, 1);
    await expect.poll(() => queuesOf(heir)).toEqual([0, 1, 2, 3]);
    const takenAtMs = heir.handled[0].startedAtMs;
    expect(takenAtMs - startedAtMs).toBeGreaterThan(30_000);
    expect(takenAtMs - killedAtMs).toBeLessThan(35_000);
  });

  test('two consumers with one client id share no queue, and leave none unread', async ({ expect }) => {
    const topic = 'twins';
    const twin = { group: topic, topic, instanceName: 'container', handlerMs: 10 };
    await admin.createTopic(topic, { queues: 4 });
    await using elsewhere = await startJavaClients({ version, nameServer });
    const first = await java.orderlyConsumer(twin);
    await sendRound(topic, 0);
    await expect.poll(() => first.handled.length).toBe(4);
    const second = await elsewhere.orderlyConsumer(twin);
    await expect
      .poll(() => admin.describeGroup(topic))
      .toMatchObject({ refused: [{ reason: expect.stringContaining('container') }] });

    for (let round = 1; round < 20; round++) await sendRound(topic, round);
    await expect.poll(() => first.handled.length).toBe(80);
    expect(second.handled).toEqual([]);

    await first.close();
    await sendRound(topic, 20);
    await expect.poll(() => second.handled.filter(({ body }) => body.endsWith(' 20')).length).toBe(4);
    expect(orderViolations([...first.handled, ...second.handled])).toEqual([]);
  });

  test('once retention has trimmed a queue, a new group starts at the end that it asks for', async ({
    expect,
  }) => {
    const topic = 'trimmed';
    await using small = await startBroker({ port: 0, retentionBytes: 64 * 1024 });
    await using smallAdmin = new Admin({ nameServer: small.address });
    await using filler = new Producer({ nameServer: small.address });
    await smallAdmin.createTopic(topic, { queues: 1 });
    for (let n = 0; n < 200; n++) await filler.send({ topic, body: 'old'.padEnd(1000) });
    await expect
      .poll(async () => (await smallAdmin.describeTopic(topic)).queues[0].minOffset)
      .toBeGreaterThan(0);

    await using clients = await startJavaClients({ version, nameServer: small.address });
    const fromFirst = await clients.orderlyConsumer({
      group: 'first',
      topic,
      from: 'CONSUME_FROM_FIRST_OFFSET',
    });
    const fromLast = await clients.orderlyConsumer({
      group: 'last',
      topic,
      from: 'CONSUME_FROM_LAST_OFFSET',
    });
    const firstBodies = async () => {
      await filler.send({ topic, body: 'new' });
      return [fromFirst, fromLast].map(({ handled }) => handled[0]?.body.trim());
    };
    await expect.poll(firstBodies, { interval: 1000 }).toEqual(['old', 'new']);
  });

  test('delays and a running consumer outlive a SIGKILL of the broker', async ({
    expect,
    onTestFinished,
  }) => {
    const topic = 'restarted';
    const restarted = await BrokerProcess.start();
    onTestFinished(() => restarted.close());
    await using clients = await startJavaClients({ version, nameServer: restarted.address });
    await clients.createTopic(topic, 1);
    const consumer = await clients.orderlyConsumer({ group: topic, topic });
    const sender = await clients.producer();
    const sentAtMs = Date.now();
    await sender.send([
      { topic, body: 'timer', properties: { TIMER_DELAY_SEC: '15' } },
      { topic, body: 'level 3', properties: { DELAY: '3' } },
      { topic, body: 'prompt' },
    ]);
    await restarted.restart();

    // The broker may have died before it heard the first commit.
    const handled = () => [...new Set(consumer.handled.map(({ body }) => body))];
    await expect.poll(handled, { timeout: 120_000 }).toEqual(['prompt', 'level 3', 'timer']);
    const [, level, timer] = await pullAll(restarted.address, topic);
    expect(level.storedAt.getTime() - sentAtMs).toBeGreaterThanOrEqual(10_000);
    expect(timer.storedAt.getTime() - sentAtMs).toBeGreaterThanOrEqual(15_000);
  });
});

// The first run builds the Go client.
test.concurrent("Go's sharding key is our consumers' key", { timeout: 600_000 }, async (context) => {
  await using broker = await startBroker({ port: 0 });
  const topic = 'TestOrderlyConsumerGetsEachShardingKeyInOrder';
  await runGoScenario(topic, broker.address, broker.address);
  const messages = await pullAll(broker.address, topic);
  context.expect(messages).toHaveLength(100);
  context
    .expect(messages.map(({ key }) => key))
    .toEqual(messages.map(({ body }) => `order-${Number(body) % 10}`));
});

/** Runs one of our consumers until the test ends. The list grows as its handler finishes messages. */
async function consume(
  context: TestContext,
  options,
  handle = (_message: ReceivedMessage): unknown => undefined,
) {
  const done: ReceivedMessage[] = [];
  const consumer = new PushConsumer(options);
  // Without waiting for a handler that a failed test still holds.
  context.onTestFinished(() => consumer.close({ signal: AbortSignal.timeout(10_000) }));
  await consumer.start(async (message) => {
    await handle(message);
    done.push(message);
  });
  return done;
}

async function pullAll(nameServer: string, topic: string): Promise<ReceivedMessage[]> {
  await using consumer = new PullConsumer({ nameServer, group: 'reader' });
  const pulls = (await consumer.queues(topic)).map((queue) => consumer.pull(queue, 0, { maxMessages: 100 }));
  return (await Promise.all(pulls)).flatMap(({ messages }) => messages);
}

function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

function queuesOf({ handled }: JavaConsumer): number[] {
  return [...new Set(handled.map(({ queueId }) => queueId))].sort((a, b) => a - b);
}
