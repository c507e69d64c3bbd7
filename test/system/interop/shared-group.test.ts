// A TypeScript and a Java orderly consumer in one group, as while a team moves a service from one to the other.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { Producer, PushConsumer } from '../../../src/index.ts';
import { BROKERS } from './support/brokers.ts';
import { startJavaClients } from './support/java-clients.ts';
import { type Handling, orderViolations } from './support/order.ts';

const QUEUES = 4;
const KEYS = 12;
const HANDLER_MS = 10;

describe.for(BROKERS)('on $name', { concurrent: true }, ({ javaVersions, start }) => {
  let broker;
  beforeAll(async () => {
    broker = await start();
  });
  afterAll(() => broker?.close());

  test.for(javaVersions)('TypeScript and Java %s hand queues back and forth', async (version, { expect }) => {
    const { nameServer } = broker;
    const topic = `shared-${version.replaceAll('.', '')}`;
    const group = `${topic}-group`;
    await using java = await startJavaClients({ version, nameServer });
    await java.createTopic(topic, QUEUES);

    await using producer = new Producer({ nameServer });
    let rounds = 0;
    const sendRound = async () => {
      const keys = Array.from({ length: KEYS }, (_, index) => `order-${index}`);
      await Promise.all(keys.map((key) => producer.send({ topic, key, body: `${key} ${rounds}` })));
      rounds++;
    };
    /** Keeps messages flowing until each member has handled new ones from as many queues as it should have. */
    const untilShared = async (...members: Handling[][]) => {
      const sinceMs = Date.now();
      const queueCounts = async () => {
        await sendRound();
        const recent = members.map((all) =>
          all.filter(({ startedAtMs }) => startedAtMs > sinceMs).slice(-KEYS * 2),
        );
        return recent.map((handled) => new Set(handled.map(({ queueId }) => queueId)).size);
      };
      await expect
        .poll(queueCounts, { timeout: 100_000 })
        .toEqual(members.map(() => QUEUES / members.length));
    };

    const firstJava = await java.orderlyConsumer({ group, topic, handlerMs: HANDLER_MS });
    await untilShared(firstJava.handled);

    const byTypeScript: Handling[] = [];
    await using consumer = new PushConsumer({ nameServer, group, topic, ordering: 'queue' });
    await consumer.start(async ({ body, queue }) => {
      const startedAtMs = Date.now();
      await sleep(HANDLER_MS);
      byTypeScript.push({ body: String(body), queueId: queue.queueId, startedAtMs, endedAtMs: Date.now() });
    });
    await untilShared(firstJava.handled, byTypeScript);

    await firstJava.close();
    await untilShared(byTypeScript);

    const secondJava = await java.orderlyConsumer({ group, topic, handlerMs: HANDLER_MS });
    await untilShared(byTypeScript, secondJava.handled);

    await consumer.close();
    await untilShared(secondJava.handled);

    const all = () => [...firstJava.handled, ...byTypeScript, ...secondJava.handled];
    await expect.poll(() => new Set(all().map(({ body }) => body)).size).toBe(rounds * KEYS);
    expect(orderViolations(all())).toEqual([]);
  });
});
