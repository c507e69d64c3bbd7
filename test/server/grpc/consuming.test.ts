import { createHash } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { expect, test } from 'vitest';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { group, topic } from '../../support/stage.ts';
import { credentialsOf, guardedBroker } from '../security/setup.ts';
import { receiver, receiving, SIMPLE } from './receiver.ts';

const { OK, INVALID_RECEIPT_HANDLE, MESSAGE_NOT_FOUND } = v2.Code;

test('a reply has one message of each key, from the start of the topic, and the next comes after the ack', async () => {
  const { ann, bob, send, progress } = await receiving();
  await send(['a1', 'a2', 'b1', 'b2']);

  const { messages, names, replies } = await ann.receive(SIMPLE);
  expect(names).toEqual(['a1', 'b1']);
  expect(replies.map(({ content }) => content)).toEqual([
    'status',
    'message',
    'message',
    'deliveryTimestamp',
  ]);
  expect(messages[0].message.systemProperties).toMatchObject({
    messageGroup: 'a',
    deliveryAttempt: 1,
    bodyDigest: { checksum: createHash('md5').update('a1').digest('hex').toUpperCase() },
  });
  expect((await bob.receive({ waitMs: 0 })).code).toBe(MESSAGE_NOT_FOUND);

  expect(await ann.ack(...messages)).toBe(OK);
  expect(await bob.ready(SIMPLE)).toEqual(['a2', 'b2']);
  expect((await progress()).lag).toBe(2);
});

test('a failing key is retried in place, and its stale or repeated outcomes touch no other attempt', async () => {
  const { ann, send, explain } = await receiving();
  await send(['a1', 'a2']);

  const first = await ann.next();
  expect(await ann.fail(first)).toBe(OK);
  const second = await ann.next();
  expect(second).toMatchObject({ name: 'a1', attempt: 2 });
  expect([await ann.fail(first), await ann.ack(first)]).toEqual([OK, INVALID_RECEIPT_HANDLE]);
  expect(await explain('a')).toMatchObject({ state: 'running', holder: 'ann', attempts: 1 });

  await ann.ack(second);
  expect(await ann.next()).toMatchObject({ name: 'a2', attempt: 1 });
  expect([await ann.ack(second), await ann.fail(second)]).toEqual([OK, OK]);
  expect(await explain('a')).toMatchObject({ state: 'running', attempts: 0, waiting: 0 });
});

test('a repeated attempt id gets the same messages, also from another connection to a restarted broker', async () => {
  const { ann, bob, send, restartBroker, address } = await receiving();
  await send(['a1', 'a2']);

  const { name, handle, attempt } = await ann.next({ attemptId: 'x' });
  await restartBroker();
  const back = receiver(address, { clientId: 'ann' });
  expect(await back.next({ attemptId: 'x' })).toMatchObject({ name, handle, attempt });
  expect(await bob.ready()).toEqual([]);

  expect(await back.ack({ handle })).toBe(OK);
  expect(await bob.next()).toMatchObject({ name: 'a2', attempt: 1 });
});

test('a reply is doubted if the next receive comes on a new connection, and not if on the same', async () => {
  const { ann, send, explain, address } = await receiving();
  await send(['a1']);
  await ann.next();
  await send(['b1']);
  await ann.next();

  await receiver(address, { clientId: 'ann' }).ready();
  expect((await explain('a')).reason).not.toMatch(/probably lost/);
  expect((await explain('b')).reason).toMatch(/probably lost/);
});

test('receives that are cancelled at any moment lose nothing, and blame nobody', async () => {
  const { ann, send } = await receiving();
  const names = Array.from({ length: 20 }, (_, index) => `a${index + 1}`);

  for (const [index, name] of names.entries()) {
    const attemptId = `attempt ${index}`;
    const cancelled = ann.receive({ attemptId, signal: AbortSignal.timeout(index) }).catch(() => {});
    await Promise.all([send([name]), cancelled]);
    const message = await ann.next({ attemptId });
    expect(message).toMatchObject({ name, attempt: 1 });
    expect(await ann.ack(message)).toBe(OK);
  }
});

test('an invisible time can be moved, its end is a failed attempt, and a suspension is none', async () => {
  const { ann, bob, send, explain, admin } = await receiving();
  await send(['a1']);

  const first = await ann.next(SIMPLE);
  expect(await ann.hide(first, 0)).toBe(OK);
  const second = await bob.next(SIMPLE);
  expect(second.attempt).toBe(2);
  expect(await ann.hide(first, 1000)).toBe(INVALID_RECEIPT_HANDLE);

  expect(await bob.hide(second, 60_000, true)).toBe(OK);
  expect(await explain('a')).toMatchObject({ state: 'waiting', attempts: 1, nextTryAt: expect.any(Date) });
  expect(await bob.ready()).toEqual([]);
  await admin.retryKey({ group, topic, key: 'a' });
  expect((await bob.next()).attempt).toBe(2);
});

test('a client that leaves gives back what it holds of every topic, without blame', async () => {
  const { ann, bob, send, admin, address } = await receiving();
  await Promise.all([send(['a1']), send(['b1'], { topic: 'refunds' })]);
  await ann.client
    .telemetry({ clientType: 2, subscription: { group: { name: group } }, userAgent: { language: 1 } })
    .next();
  await ann.next();
  await receiver(address, { clientId: 'ann', topic: 'refunds' }).next(SIMPLE);
  expect((await admin.describeGroup(group)).members).toEqual([
    { id: 'ann', address: expect.any(String), client: 'JAVA gRPC', topics: [topic, 'refunds'] },
  ]);
  expect((await admin.listGroups())[0].members).toBe(1);

  expect(await ann.leave()).toBe(OK);
  expect((await admin.describeGroup(group)).members).toEqual([]);
  expect(await bob.next()).toMatchObject({ name: 'a1', attempt: 1 });
  expect(await receiver(address, { topic: 'refunds' }).next()).toMatchObject({ name: 'b1', attempt: 1 });
});

test('a heartbeat alone finds a member that a restarted broker has not heard from', async () => {
  const { ann, send, admin, restartBroker, address } = await receiving();
  const addressOfAnn = async () => (await admin.describeGroup(group)).members[0].address;
  await send(['a1']);
  await ann.next();
  await restartBroker();
  expect(await addressOfAnn()).toBeUndefined();

  expect(await receiver(address, { clientId: 'ann' }).heartbeat()).toBe(OK);
  expect(await addressOfAnn()).toBeDefined();
});

test('after a reset a key stays with its holder, whose ack then finishes nothing', async () => {
  const { ann, bob, send, admin } = await receiving();
  await send(['a1', 'a2']);
  await ann.ack(await ann.next());
  const held = await ann.next();

  await admin.resetGroup({ group, topic, to: 'first' });
  expect(await bob.ready()).toEqual([]);
  expect(await ann.ack(held)).toBe(INVALID_RECEIPT_HANDLE);
  expect((await bob.next()).name).toBe('a1');
});

test('tags and SQL92 filter, and a client may change its filter while it holds a message', async () => {
  const { ann, send, progress } = await receiving();
  const tagged = { filterExpression: { type: v2.FilterType.TAG, expression: 'paid' } };
  const large = { filterExpression: { type: v2.FilterType.SQL, expression: 'total > 100' } };
  await send(['a1'], { tag: 'created' });
  await send(['a2'], { tag: 'paid', properties: { total: '200' } });
  const held = await ann.next(tagged);
  expect(held.name).toBe('a2');

  expect(await ann.ready(large)).toEqual([]);
  await send(['a3'], { tag: 'paid', properties: { total: '5' } });
  await send(['a4'], { properties: { total: '500' } });
  expect(await ann.ack(held)).toBe(OK);
  expect((await ann.next(large)).name).toBe('a4');
  expect(await progress()).toMatchObject({ filter: 'total > 100', filtered: 2 });
});

test('a group is shared with our own consumer and among many receives, and each key stays in order', async () => {
  const { ann, send, consume, ledger, expectDone } = await receiving();
  const names = [1, 2, 3, 4, 5].flatMap((step) => 'abcdefghijkl'.split('').map((key) => `${key}${step}`));
  await send(names);
  const handler = ledger.handler('ann');
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const work = async (messages) => {
    for (const message of messages) {
      await handler(
        { body: message.message.body, key: message.name[0], attempt: message.attempt } as never,
        {} as never,
      );
      await ann.ack(message);
    }
  };
  const first = await ann.receive({ ...SIMPLE, batchSize: 3 });
  await consume('ours', { concurrency: 1 });
  await expect.poll(() => ledger.done.length).toBeGreaterThan(0);
  const threads = [1, 2, 3].map(async () => {
    for (;;) await work((await ann.receive({ ...SIMPLE, batchSize: 2, signal: stop.signal })).messages);
  });
  const ended = Promise.allSettled(threads);
  await work(first.messages);

  await expectDone(names);
  stop.abort();
  await ended;
});

test('a handle is of no use to another group, topic or account', async () => {
  const member = { topics: { '*': ['read', 'write'] }, groups: { '*': ['write'] } };
  const { address, ...broker } = await guardedBroker({ ann: member, eve: member });
  const as = (name, names = {}) =>
    receiver(address, { clientId: 'same', account: credentialsOf(name), ...names });
  await broker.as('root').producer.send({ topic, key: 'a', body: 'a1' });
  const ann = as('ann');
  const held = await ann.next();
  await as('ann', { group: 'audit' }).next();

  for (const other of [as('eve'), as('ann', { group: 'audit' }), as('ann', { topic: 'refunds' })]) {
    expect(await other.ack(held)).toBe(INVALID_RECEIPT_HANDLE);
    expect(await other.hide(held, 0)).toBe(INVALID_RECEIPT_HANDLE);
    await other.fail(held);
  }
  await as('eve').leave();
  expect(await as('ann', { clientId: 'another' }).ready()).toEqual([]);
  expect(await ann.hide(held, 60_000)).toBe(OK);
});
