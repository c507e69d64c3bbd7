import { expect, test } from 'vitest';
import { encodeStockBatch } from '../../../src/protocol/message/stock-batch.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { stage, topic } from '../../support/stage.ts';
import { stockProducer } from '../../support/stock-producer.ts';
import { credentialsOf, guardedBroker } from '../security/setup.ts';

const EAGER = { transactionFirstCheckMs: 1, transactionCheckIntervalMs: 1, transactionChecksMax: 1000 };

test('a message is hidden until it commits, takes its place then, and the first decision wins', async () => {
  const { nameServer, admin, consume, expectDone, restartBroker } = await stage();
  const java = stockProducer(nameServer);
  const [first, second, third] = [await java.half('A2'), await java.half('A1'), await java.half('A9')];
  expect(await admin.findMessages({ topic, key: 'A' })).toEqual([]);

  const answers = [java.commit(second), java.end(first, 0), java.commit(first), java.rollBack(third)];
  expect(await Promise.all(answers)).toEqual(['ok', 'ok', 'ok', 'ok']);
  await restartBroker();
  const again = stockProducer(nameServer);
  const repeats = [again.commit(first), again.rollBack(first), again.rollBack(third), again.commit(third)];
  expect(await Promise.all(repeats)).toEqual(['ok', 'CONFLICT', 'ok', 'CONFLICT']);
  await consume('ann');
  await expectDone(['A1', 'A2']);
});

test.for(['in memory', 'on the disk'])('nothing passes a commit whose message is %s', async (place) => {
  const { nameServer, consume, expectDone, restartBroker } = await stage();
  let java = stockProducer(nameServer);
  const names = Array.from({ length: 120 }, (_, at) => `A${at}`);
  const halves = new Map();
  for (const name of names.filter((_, at) => at % 4 < 2).reverse()) halves.set(name, await java.half(name));
  if (place === 'on the disk') {
    await restartBroker();
    java = stockProducer(nameServer);
  }

  await Promise.all(
    names.map((name) => (halves.has(name) ? java.commit(halves.get(name)) : java.send(name))),
  );
  await consume('ann');
  await expectDone(names);
});

test('a producer of the group is asked, with the message, and not before its immunity ends', async () => {
  const { nameServer, consume, expectDone } = await stage(undefined, EAGER);
  const [sender, colleague] = [stockProducer(nameServer), stockProducer(nameServer)];
  const [stranger, former] = [
    stockProducer(nameServer, { producerGroup: 'other' }),
    stockProducer(nameServer),
  ];
  await Promise.all([colleague, stranger, former].map((producer) => producer.heartbeat()));
  await former.ask(RequestCode.unregister, { clientID: 'former', producerGroup: 'checkout' });
  await sender.half('B1', { CHECK_IMMUNITY_TIME_IN_SECONDS: '3600' });
  const half = await sender.half('A1');
  sender.socket.destroy();

  await expect.poll(() => colleague.checks.length).toBeGreaterThan(2);
  expect(new Set(colleague.checks.map(({ name }) => name))).toEqual(new Set(['A1']));
  expect([...stranger.checks, ...former.checks]).toEqual([]);
  expect(colleague.checks[0]).toMatchObject({
    commitLogOffset: String(half.commitLogOffset),
    transactionId: 'id-A1',
    bname: 'broker-a',
    message: { topic, queueId: 0, properties: { PGROUP: 'checkout' } },
  });
  expect(await colleague.commit(colleague.checks[0])).toBe('ok');
  await consume('ann');
  await expectDone(['A1']);
});

test('only the right ticket, group and account decide, and only a writer of the topic is asked', async () => {
  const rights = {
    shop: { topics: { orders: ['write'] } },
    payroll: { topics: { wages: ['write'], orders: ['read'] } },
  };
  const { address, as } = await guardedBroker(rights, EAGER);
  await as('root').admin.createTopic(topic);
  const producerAs = (name, options = {}) =>
    stockProducer(address, { credentials: credentialsOf(name), ...options });
  const [shop, payroll] = [producerAs('shop'), producerAs('payroll')];
  await Promise.all([shop.heartbeat(), payroll.heartbeat()]);
  const half = await shop.half('A1');

  const wrong = [
    payroll.commit(half),
    producerAs('shop', { producerGroup: 'other' }).commit(half),
    shop.commit({ ...half, tranStateTableOffset: 0 }),
    shop.commit({ ...half, commitLogOffset: half.commitLogOffset + 1 }),
  ];
  expect(new Set(await Promise.all(wrong))).toEqual(new Set(['MESSAGE_NOT_FOUND']));
  expect(await shop.end(half, 4)).toBe('INVALID_ARGUMENT');
  await expect.poll(() => shop.checks.length).toBeGreaterThan(2);
  expect(payroll.checks).toEqual([]);
  expect(await shop.rollBack(half)).toBe('ok');
});

test('what cannot be a transaction is refused by name', async () => {
  const java = stockProducer((await stage()).nameServer);
  const entry = {
    body: Buffer.from('A1'),
    properties: Buffer.from('TRAN_MSG\u0001true\u0002PGROUP\u0001checkout'),
    userFlag: 0,
  };
  const answers = await Promise.all([
    java.begin('A1', { TIMER_DELAY_SEC: '5' }),
    java.ask(RequestCode.sendBatch, { b: topic, e: 0 }, encodeStockBatch([entry, entry])),
    java.begin('A1', { PGROUP: undefined }),
    java.begin('A1', { TRAN_MSG: undefined }),
    java.begin('A1', { CHECK_IMMUNITY_TIME_IN_SECONDS: 'soon' }),
    java.send('A1', { TIMER_DEL_UNIQKEY: 'id-A0', TIMER_DELAY_SEC: '5' }),
  ]);
  const reasons = [/delayed/, /batch/, /PGROUP/, /TRAN_MSG/, /CHECK_IMMUNITY/, /TIMER_DEL_UNIQKEY/];
  expect(answers.map(({ remark }) => remark)).toEqual(reasons.map((reason) => expect.stringMatching(reason)));
});

test('a committed message that an old client hands back with its marks is retried', async () => {
  const { nameServer, admin } = await stage();
  const java = stockProducer(nameServer, { topic: '%RETRY%billing' });
  expect((await java.begin('A1', { RETRY_TOPIC: topic })).code).toBe(0);
  expect(await admin.findMessages({ topic: '%RETRY%billing', key: 'A' })).toHaveLength(1);
});

test('a recall succeeds, and again after a restart, only for a message that never comes', async () => {
  const { nameServer, admin, consume, expectDone, restartBroker } = await stage();
  await admin.createTopic('wages');
  let java = stockProducer(nameServer);
  const handleOf = async (name, delayMs) =>
    (await java.send(name, { TIMER_DELAY_MS: String(delayMs) })).fields.recallHandle;
  const [delivered, recalled] = [await handleOf('A1', 1), await handleOf('A2', 3_600_000)];
  expect((await java.send('B1')).fields.recallHandle).toBeUndefined();

  const words = Buffer.from(recalled, 'base64url').toString().split(' ');
  expect(words.slice(0, 3)).toEqual(['v1', topic, 'broker-a']);
  const guessed = Buffer.from([...words.slice(0, -1), '1'].join(' ')).toString('base64url');
  for (const refused of [java.recall(guessed), java.recall('nonsense'), java.recall(recalled, 'wages')])
    expect((await refused).code).toBe(604);
  await expect.poll(async () => (await admin.describeTopic(topic)).delayed).toBe(1);

  expect((await java.recall(recalled)).fields).toEqual({ msgId: 'id-A2' });
  await restartBroker();
  java = stockProducer(nameServer);
  expect((await java.recall(recalled)).fields).toEqual({ msgId: 'id-A2' });
  expect((await java.recall(delivered)).code).toBe(604);
  expect((await admin.describeTopic(topic)).delayed).toBe(0);
  await consume('ann');
  await expectDone(['A1', 'B1']);
});
