import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Admin, Producer } from '../../../src/index.ts';
import { DEAD_LETTERING, declinePayments, stage } from '../../server/http/stage.ts';
import { closedAfterTest, guardedBroker } from '../../server/security/setup.ts';
import { testBroker } from '../../support/broker.ts';
import { interleaved, keyOfName, someKeys } from '../../support/ledger.ts';
import { take } from '../../support/take.ts';

const topic = 'orders';

async function setUp(options) {
  const broker = await testBroker(options);
  const admin = closedAfterTest(new Admin({ nameServer: broker.address }));
  const producer = closedAfterTest(new Producer({ nameServer: broker.address }));
  await admin.createTopic(topic, { queues: 2 });
  const send = (names) =>
    Promise.all(names.map((body) => producer.send({ topic, key: keyOfName(body), body })));
  return { broker, admin, producer, send };
}

test('it follows in the order of the log through resizes and a restart', async () => {
  const { broker, admin, send } = await setUp();
  const names = interleaved(someKeys(8), 1, 4);
  await send(names.slice(0, 8));
  const notices = [];
  const messages = await admin.tail({ topic, from: 'first', onNotice: ({ code }) => notices.push(code) });
  const seen = take(messages, names.length);
  await admin.resizeTopic(topic, 7);
  await send(names.slice(8, 16));
  await broker.close();
  await expect.poll(() => notices).toEqual(['SHARD_AWAY']);
  await broker.restart();
  await send(names.slice(16, 24));
  await admin.resizeTopic(topic, 3);
  await send(names.slice(24));
  expect(await seen).toEqual(names);
  expect(await take(await admin.tail({ topic, from: 'first' }), names.length)).toEqual(names);
  expect(notices).toEqual(['SHARD_AWAY']);
});

test('it starts at the end or at a time, and picks by key, tags or filter', async () => {
  const { admin, producer } = await setUp();
  const send = (key, body, more) => producer.send({ topic, key, body, ...more });
  await send('a', 'old');
  await sleep(5);
  const options = [{}, { from: new Date() }, { key: 'b' }, { tags: 'paid' }, { filter: 'total > 100' }];
  const tails = await Promise.all(options.map((wanted) => admin.tail({ topic, ...wanted })));
  await send('a', 'plain');
  await send('b', 'of b');
  await send('a', 'paid', { tag: 'paid' });
  await send('a', 'large', { properties: { total: '101' } });
  const firsts = await Promise.all(tails.map((messages) => take(messages, 1)));
  expect(firsts.flat()).toEqual(['plain', 'plain', 'of b', 'paid', 'large']);
});

test('it takes only the right to read the topic, and writes nothing to the log', async () => {
  const { as } = await guardedBroker({
    reader: { topics: { orders: ['read'] } },
    writer: { topics: { orders: ['write'] } },
  });
  const { admin, producer } = as('root');
  await producer.send({ topic, key: 'a', body: 'one' });
  const before = await admin.clusterStatus();
  expect(await take(await as('reader').admin.tail({ topic, from: 'first' }), 1)).toEqual(['one']);
  await expect(as('writer').admin.tail({ topic })).rejects.toMatchObject({ code: 'ACCESS_DENIED' });
  await expect(admin.tail({ topic: 'odrers' })).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  expect(await admin.clusterStatus()).toEqual(before);
  expect(await admin.listGroups()).toEqual([]);
});

test('a slow reader holds one answer and no log, and is told when retention overtakes it', async () => {
  const { admin, producer } = await setUp({ segmentBytes: 2 ** 20, retentionBytes: 4 * 2 ** 20 });
  const send = (name) => producer.send({ topic, key: 'a', body: name.padEnd(2 ** 19) });
  const notices = [];
  const messages = await admin.tail({ topic, onNotice: ({ code }) => notices.push(code) });
  for (const name of ['0', '1', '2', '3']) await send(name);
  await messages.next();
  for (let number = 4; number < 20; number++) await send(String(number));
  const firstKept = async () =>
    Math.max(...(await admin.describeTopic(topic)).queues.map((q) => q.minOffset));
  await expect.poll(firstKept).toBeGreaterThan(8);
  const [second, third] = (await take(messages, 2)).map(Number);
  expect(second).toBe(1);
  expect(third).toBeGreaterThan(8);
  expect(notices).toEqual(['MESSAGES_MISSED']);
});

test('a redriven dead letter is not shown a second time', async () => {
  const { admin, producer, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  const consumer = await consume('billing', declinePayments, DEAD_LETTERING);
  await reaches('billing', { lag: 0, deadLettered: 1 });
  await consumer.close();
  expect(await take(await admin.tail({ topic: '%DLQ%billing', from: 'first' }), 1)).toHaveLength(1);
  const messages = await admin.tail({ topic });
  expect(await admin.redriveDeadLetters({ group: 'billing' })).toMatchObject({ count: 1 });
  await producer.send({ topic, key: 'order-1', body: 'next' });
  expect(await take(messages, 1)).toEqual(['next']);
});

test('it ends at its signal, and fails when its topic is replaced or its Admin closes', async () => {
  const { admin } = await setUp();
  const stop = new AbortController();
  const stopped = take(await admin.tail({ topic, signal: stop.signal }), 1);
  stop.abort();
  expect(await stopped).toEqual([]);

  const replaced = await admin.tail({ topic });
  await admin.deleteTopic(topic);
  await admin.createTopic(topic);
  await expect(replaced.next()).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });

  const waiting = (await admin.tail({ topic })).next();
  await admin.close();
  await expect(waiting).rejects.toMatchObject({ code: 'CLOSED' });
});
