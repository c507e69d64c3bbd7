import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import type { Producer, PullConsumer } from '../../../src/index.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { testBroker } from '../../support/broker.ts';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, gate, interleaved, named, someKeys } from '../../support/ledger.ts';

const topic = 'orders';
const KEYS = someKeys(60);
const indexOf = (name: string) => KEYS.indexOf(name.replace(/\d+$/, ''));
const tagOf = (name: string) => (/[369]$/.test(name) ? 'audit' : 'billing');

/** Half of the orders go by key, and half by a selector of their own, which the broker cannot see. */
function sendAll(producer: Producer, names: string[]) {
  const selector = (queues, _, index) => queues[index % queues.length];
  return Promise.all(
    names.map((name) => {
      const [message, index] = [{ topic, body: name, tag: tagOf(name) }, indexOf(name)];
      return index % 2
        ? producer.send({ ...message, key: KEYS[index] })
        : producer.send(message, { selector, arg: index >> 1 });
    }),
  );
}

/** A route query without our client's mark is all that tells the broker of a stock producer. */
async function pollAsStockClient(nameServer: string) {
  const cluster = new RemotingClient({ nameServer });
  await cluster.askNameServer({ code: RequestCode.route, fields: { topic } }).finally(() => cluster.close());
}

/** Takes the queues from the last to the first, which is the likeliest to overtake. */
async function pullAll(consumer: PullConsumer, count: number) {
  const bodies: string[] = [];
  for (let round = 0; round < 100 && bodies.length < count; round++) {
    for (const queue of (await consumer.queues(topic)).toReversed()) {
      const offset = (await consumer.committed(queue)) ?? 0;
      const { messages, nextOffset } = await consumer.pull(queue, offset, { maxMessages: 500, waitMs: 0 });
      bodies.push(...messages.map(({ body }) => body.toString()));
      await consumer.commit(queue, nextOffset);
    }
  }
  return bodies;
}

test('4 to 8 to 6 to 3 queues keeps order for every kind of group, with a SIGKILL in each phase', async () => {
  const broker = await testBrokerProcess(['--resize-settle', '1500ms']);
  const { admin, producer, consume, puller } = clientsOf(broker.address);
  await admin.createTopic(topic, { queues: 4 });
  await admin.resetGroup({ group: 'offline', topic, to: 'first' });
  const { opened, open } = gate();
  // Queue 1 is held up throughout, so that every later queue has the chance to overtake it.
  const handler = ({ queue }) => (queue.queueId === 1 ? opened : undefined);
  const live = await Promise.all(
    (['key', 'queue'] as const).flatMap((ordering) =>
      ['*', 'billing'].map(async (tags) => ({
        tags,
        ...(await consume({ group: `${ordering} ${tags}`, topic, ordering, tags, leaseMs: 30_000 }, handler)),
      })),
    ),
  );

  let rounds = 0;
  const sends: Promise<unknown>[] = [];
  const send = () => sends.push(sendAll(producer, interleaved(KEYS, rounds + 1, (rounds += 3))));
  const phase = async () => (await admin.describeTopic(topic)).resize?.phase;
  const sendThroughKill = async () => {
    send();
    await broker.restart();
    send();
    await producer.flush();
  };
  await sendThroughKill();
  for (const queues of [8, 6, 3]) {
    await pollAsStockClient(broker.address);
    send();
    await admin.resizeTopic(topic, queues);
    await sendThroughKill();
    await expect.poll(phase).toBe('gate');
    if (queues !== 6) await sendThroughKill();
    else send();
  }
  await Promise.all(sends);
  const { queues, removedQueues, resize } = await admin.describeTopic(topic);
  expect([queues.length, removedQueues.length]).toEqual([3, 5]);
  expect(resize!.waitingFor.map(({ group }) => group)).toEqual(
    expect.arrayContaining(['offline', 'queue *', 'key *']),
  );

  open();
  const names = interleaved(KEYS, 1, rounds);
  const late = await Promise.all([
    consume({ group: 'offline', topic, ordering: 'queue' }),
    consume({ group: 'new by queue', topic, ordering: 'queue' }),
    consume({ group: 'new by key', topic }),
  ]);
  for (const { tags = '*', bodies } of [...live, ...late]) {
    const wanted = names.filter((name) => tags === '*' || tagOf(name) === tags);
    await expect.poll(() => bodies.length).toBe(wanted.length);
    expect(byKey(bodies)).toEqual(byKey(wanted));
  }
  expect(byKey(await pullAll(puller('puller'), names.length))).toEqual(byKey(names));
  await expect.poll(phase).toBeUndefined();
}, 150_000);

describe.concurrent('a resize', () => {
  async function stage(onFinished, options = {}) {
    const broker = await testBroker(options, onFinished);
    const clients = clientsOf(broker.address, onFinished);
    await clients.admin.createTopic(topic, { queues: 2 });
    const resize = async () => (await clients.admin.describeTopic(topic)).resize;
    return { broker, resize, ...clients };
  }

  test('with only our own clients takes effect at once, and may follow another', async ({
    expect,
    onTestFinished,
  }) => {
    const { admin, producer, resize } = await stage(onTestFinished);
    await sendAll(producer, interleaved(KEYS, 1, 1));
    await admin.resizeTopic(topic, 3);
    await admin.resizeTopic(topic, 5);
    expect(await resize()).toBeUndefined();
    const sent = await sendAll(producer, interleaved(KEYS, 2, 2));
    expect(new Set(sent.map(({ queue }) => queue.queueId)).size).toBe(5);
  });

  test('funnels while a stock producer may hold the old route, and refuses a second', async ({
    expect,
    onTestFinished,
  }) => {
    const { broker, admin, producer, resize } = await stage(onTestFinished);
    await admin.configureTopic(topic, { modulo: true });
    await pollAsStockClient(broker.address);
    await admin.resizeTopic(topic, 4);
    await broker.restart();

    expect(await resize()).toMatchObject({ phase: 'funnel', fromQueues: 2, toQueues: 4, funnelQueues: 2 });
    const sent = await sendAll(producer, interleaved(KEYS, 1, 1));
    expect(new Set(sent.map(({ queue }) => queue.queueId))).toEqual(new Set([0, 1]));
    await expect(admin.resizeTopic(topic, 8)).rejects.toMatchObject({ code: 'CONFLICT' });
    await admin.resizeTopic(topic, 4);
  });

  test('does not hold a reader that never commits', async ({ expect, onTestFinished }) => {
    const { admin, producer, puller } = await stage(onTestFinished);
    await sendAll(producer, interleaved(KEYS, 1, 1));
    await admin.resizeTopic(topic, 3);
    await sendAll(producer, interleaved(KEYS, 2, 2));
    const reader = puller('inspector');
    const { messages } = await reader.pull((await reader.queues(topic))[2]!, 0, { waitMs: 0 });
    expect(messages.length).toBeGreaterThan(0);
  });

  test('gives a delayed message the queue that its key has when it is due', async ({
    expect,
    onTestFinished,
  }) => {
    const { admin, producer, consume } = await stage(onTestFinished);
    await producer.send({ topic, key: 'c', body: 'delayed', delayMs: 3000 });
    await admin.resizeTopic(topic, 5);
    const { queue } = await producer.send({ topic, key: 'c', body: 'prompt' });
    const queueIds: number[] = [];
    await consume({ group: 'billing', topic }, (message) => void queueIds.push(message.queue.queueId));
    expect(queue.queueId).toBe(4);
    await expect.poll(() => queueIds).toEqual([4, 4]);
  });

  test('drops its removed queues once retention has passed them', async ({ expect, onTestFinished }) => {
    const { admin, producer, consume } = await stage(onTestFinished, { retentionMs: 1 });
    await admin.resetGroup({ group: 'billing', topic, to: 'first' });
    await sendAll(producer, interleaved(KEYS, 1, 1));
    await admin.resizeTopic(topic, 1);
    const removedCount = async () => (await admin.describeTopic(topic)).removedQueues.length;
    await sleep(1200);
    expect(await removedCount()).toBe(1);

    const { bodies } = await consume({ group: 'billing', topic });
    await expect.poll(removedCount).toBe(0);
    await sendAll(producer, named('b', 2, 2));
    await expect.poll(() => bodies.length).toBe(KEYS.length + 1);
  });

  test('gives a redriven dead letter the queue that its key has now, long after the gates have gone', async ({
    expect,
    onTestFinished,
  }) => {
    const { admin, producer, consume } = await stage(onTestFinished, { retentionMs: 1 });
    const group = 'billing';
    await admin.resizeTopic(topic, 6);
    const queueIds: number[] = [];
    await consume({ group, topic, retry: { maxAttempts: 1, onExhausted: 'dead-letter' } }, ({ queue }) => {
      if (queueIds.push(queue.queueId) === 1) throw new Error('declined');
    });
    await producer.send({ topic, key: 'c', body: 'redriven' });
    await expect.poll(async () => (await admin.listDeadLetters({ group })).total).toBe(1);
    await admin.resizeTopic(topic, 5);
    // Gates go when a segment does.
    await producer.send({ topic: 'other', body: 'x'.repeat(10_000) });
    await expect.poll(async () => (await admin.describeTopic(topic)).removedQueues).toEqual([]);

    await admin.redriveDeadLetters({ group });
    await producer.send({ topic, key: 'c', body: 'later' });
    await expect.poll(() => queueIds).toEqual([3, 4, 4]);
  });

  test('of a global topic is refused', async ({ expect, onTestFinished }) => {
    const { admin } = await stage(onTestFinished);
    await admin.createTopic('ledger', { global: true });
    await expect(admin.resizeTopic('ledger', 2)).rejects.toMatchObject({
      message: expect.stringContaining('global'),
    });
  });
});
