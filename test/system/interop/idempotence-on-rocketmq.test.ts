import { afterAll, beforeAll, expect, test } from 'vitest';
import {
  idempotent,
  MemoryIdempotenceStore,
  PostgresOutbox,
  Producer,
  PullConsumer,
  PushConsumer,
} from '../../../src/index.ts';
import { queueIndexOf } from '../../../src/model/java-hash.ts';
import { useEntries } from './support/entries.ts';
import { mqadmin } from './support/java.ts';
import { CLIENT_OF_SERVER } from './support/maven.ts';
import { commit, testRelay, waitingIn } from './support/outbox.ts';
import { CLUSTER_NAME, startRocketMq } from './support/rocketmq.ts';

const VERSION = '5.5.0';

const database = useEntries();
let rocketMq, nameServer;
beforeAll(async () => {
  rocketMq = await startRocketMq({ version: VERSION });
  nameServer = rocketMq.nameServer;
});
afterAll(() => rocketMq?.close());

const numbered = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}${index}`);
/** It moves when a topic of one queue gets a second. */
const key = numbered('key-', 10).find((candidate) => queueIndexOf(candidate, 2) === 1);

/** With a new producer, which knows the topic's new route. */
async function send(topic, queues, bodies) {
  await using reader = new PullConsumer({ nameServer, group: 'reader' });
  const sizes = ['-r', String(queues), '-w', String(queues)];
  await mqadmin(CLIENT_OF_SERVER[VERSION], nameServer, [
    'updateTopic',
    '-c',
    CLUSTER_NAME,
    '-t',
    topic,
    ...sizes,
  ]);
  await expect.poll(() => reader.queues(topic)).toHaveLength(queues);
  await using producer = new Producer({ nameServer });
  await Promise.all(bodies.map((body) => producer.send({ topic, key, body })));
}

/** Resolves with what was applied, once `count` messages have been delivered. */
async function consume(topic, store, count, before = async () => {}) {
  const [applied, delivered] = [[], []];
  const handler = idempotent(({ body }) => applied.push(body.toString()), store);
  await using consumer = new PushConsumer({ nameServer, topic, group: topic, onNotice() {} });
  await consumer.start(async (message, context) => {
    await before(message, delivered);
    await handler(message, context);
    delivered.push(message.body.toString());
  });
  await expect.poll(() => delivered).toHaveLength(count);
  return applied;
}

test("a key's backlog is applied, though its next message overtakes it in a queue that was added", async () => {
  const backlog = numbered('old', 20);
  await send('grown', 1, backlog);
  await send('grown', 2, ['new']);
  const applied = await consume('grown', new MemoryIdempotenceStore(), 21, async ({ queue }, delivered) => {
    if (queue.queueId === 0) await expect.poll(() => delivered).toContain('new');
  });
  expect(applied).toEqual(['new', ...backlog]);
});

test('messages are applied after the store was wiped', async () => {
  const store = new MemoryIdempotenceStore();
  for (const bodies of [numbered('before', 20), numbered('after', 10)]) {
    await rocketMq.brokers[0].wipe();
    await send('wiped', 1, bodies);
    expect(await consume('wiped', store, bodies.length)).toEqual(bodies);
  }
});

test("an outbox's relay refuses RocketMQ by name, and keeps its rows", async () => {
  const outbox = new PostgresOutbox(database.pool);
  await commit(database.pool, outbox, 'A1');
  await expect(testRelay(outbox, nameServer).done).rejects.toMatchObject({
    code: 'UNSUPPORTED',
    message: expect.stringContaining('PostgresOutbox needs an ordermq broker'),
  });
  expect(await waitingIn(database.pool)).toEqual(['A1']);
});
