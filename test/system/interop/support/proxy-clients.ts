// What client-on-proxy.test.ts runs inside the proxy's namespace. Each export returns what it saw.
import { setTimeout as sleep } from 'node:timers/promises';
import { RemotingClient } from '../../../../src/client/transport/remoting-client.ts';
import { Admin, Producer, PullConsumer, PushConsumer } from '../../../../src/index.ts';
import { encodeDialect } from '../../../../src/protocol/remoting/json-dialect.ts';

const PATIENCE_MS = 90_000;
const CREATE_STATIC_TOPIC = 513;

const outcome = (work: Promise<unknown>) =>
  work.then(
    () => 'ok',
    ({ code, message }) => `${code}: ${message}`,
  );

async function until(condition: () => boolean | Promise<boolean>) {
  for (const deadlineMs = Date.now() + PATIENCE_MS; !(await condition()) && Date.now() < deadlineMs;)
    await sleep(50);
}

/** Sends without waiting. Two members consume, and one handler fails once. A third then gets only what is new. */
export async function sendAndConsume(nameServer, topic, keys: string[], steps: string[]) {
  await using producer = new Producer({ nameServer, sendTimeoutMs: PATIENCE_MS });
  const messages = [
    ...keys.flatMap((key) => steps.slice(0, -1).map((body) => ({ topic, key, body }))),
    ...keys.map((key) => ({ topic, key, body: steps.at(-1) })),
  ];
  const results = await Promise.all(messages.map((message) => producer.send(message)));

  const errors: string[] = [];
  const start = async (group, handler, options = {}) => {
    const onError = ({ message }) => void errors.push(message);
    const settings = { nameServer, topic, group, ordering: 'queue', startTimeoutMs: PATIENCE_MS } as const;
    const consumer = new PushConsumer({ ...settings, onError, ...options });
    await consumer.start(handler);
    return consumer;
  };
  const handled: Record<string, string[]> = {};
  const handle = ({ key, body, attempt }) => {
    if (key === keys[0] && body.toString() === steps[1] && attempt === 1) throw new Error('declined');
    (handled[key] ??= []).push(body.toString());
  };
  const members = [await start(`${topic}-billing`, handle), await start(`${topic}-billing`, handle)];
  await until(() => Object.values(handled).flat().length >= messages.length);
  await Promise.all(members.map((member) => member.close()));

  const later = { billing: [], newcomers: [] };
  await using _next = await start(`${topic}-billing`, ({ body }) => void later.billing.push(body.toString()));
  const fromLast = { from: 'last' };
  await using _new = await start(
    `${topic}-newcomers`,
    ({ body }) => void later.newcomers.push(body.toString()),
    fromLast,
  );
  await producer.send({ topic, key: keys[0], body: 'refunded' });
  await until(() => Object.values(later).every((bodies) => bodies.includes('refunded')));

  await using reader = new PullConsumer({ nameServer, group: 'audit' });
  const { queue, offset } = results[0];
  await reader.queues(topic);
  const pulled = (await reader.pull(queue, offset, { maxMessages: 1 })).messages.map(({ body }) =>
    body.toString(),
  );
  const brokers = [...new Set(results.map(({ queue }) => queue.brokerName))].sort();
  return { handled, later, pulled, brokers, errors };
}

export async function deadLetter(nameServer, topic) {
  await using producer = new Producer({ nameServer, sendTimeoutMs: PATIENCE_MS });
  for (const body of ['bad', 'good']) await producer.send({ topic, key: 'order-1', body });
  const attempts: string[] = [];
  const retry = { maxAttempts: 2, delayMs: 10, onExhausted: 'dead-letter' } as const;
  const settings = {
    nameServer,
    topic,
    group: 'strict',
    ordering: 'queue',
    startTimeoutMs: PATIENCE_MS,
  } as const;
  await using consumer = new PushConsumer({ ...settings, retry, onError() {} });
  await consumer.start(({ body }) => {
    attempts.push(body.toString());
    if (body.toString() === 'bad') throw new Error('declined');
  });
  await until(() => attempts.includes('good'));
  return attempts;
}

export async function refusals(nameServer, fifoTopic, normalTopic) {
  await using producer = new Producer({ nameServer, sendTimeoutMs: PATIENCE_MS });
  await using admin = new Admin({ nameServer });
  const thrice = (message) =>
    Promise.all([1, 2, 3].map(() => outcome(producer.send({ body: 'x', ...message }))));
  return {
    keyOnNormal: await thrice({ topic: normalTopic, key: 'order-1' }),
    noKeyOnNormal: await thrice({ topic: normalTopic }),
    noKeyOnFifo: await thrice({ topic: fifoTopic }),
    missingTopic: await outcome(producer.send({ topic: 'missing', body: 'x' })),
    admin: await outcome(admin.createTopic('new')),
  };
}

/** Makes one as `mqadmin updateStaticTopic` does, with its only queue on the first broker. */
export async function staticTopic(nameServer, topic) {
  const remoting = new RemotingClient({ nameServer });
  const [shard] = await remoting.shards();
  const queue = { gen: 0, queueId: 0, bname: shard.name, logicOffset: 0, startOffset: 0, endOffset: -1 };
  const hostedQueues = new Map([[0, [queue]]]);
  const mapping = { topic, scope: '__global__', totalQueues: 1, bname: shard.name, epoch: 1, hostedQueues };
  const queues = { readQueueNums: 1, writeQueueNums: 1, perm: 6 };
  const fields = { topic, ...queues, defaultTopic: 'TBW102', topicFilterType: 'SINGLE_TAG', order: false };
  const request = { code: CREATE_STATIC_TOPIC, fields, body: encodeDialect(mapping) };
  await remoting.connectionTo(shard).request(request, { timeoutMs: PATIENCE_MS });
  await until(async () => (await outcome(remoting.route(topic))) === 'ok');

  await using producer = new Producer({ nameServer });
  await using consumer = new PushConsumer({ nameServer, topic, group: 'static', ordering: 'queue' });
  await using reader = new PullConsumer({ nameServer, group: 'static' });
  const uses = [producer.send({ topic, body: 'x' }), consumer.start(() => {}), reader.queues(topic)];
  return await Promise.all(uses.map(outcome));
}
