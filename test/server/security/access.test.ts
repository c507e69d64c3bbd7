import { expect, test, vi } from 'vitest';
import { Admin } from '../../../src/index.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { credentialsOf, guardedBroker } from './setup.ts';

const DENIED = { code: 'ACCESS_DENIED', retryable: false };
const RIGHTS = {
  shop: { topics: { orders: ['write'], 'new-*': ['write'], 'own-*': ['admin'] } },
  billing: { topics: { orders: ['read'] }, groups: { billing: ['write'] } },
  operator: { topics: { orders: ['read'] }, groups: { billing: ['admin'] } },
  watcher: { topics: { orders: ['read'] }, groups: { '*': ['read'] } },
};

/** Beside `orders` and `billing` there are `payroll` and `payday`, which only root may know of. */
async function shop(options?) {
  const broker = await guardedBroker(RIGHTS, options);
  const root = broker.as('root');
  const order = await root.producer.send({ topic: 'orders', key: 'order-1', body: 'created' });
  const salary = await root.producer.send({ topic: 'payroll', key: 'ann', body: 'salary' });
  await root.admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  await root.admin.resetGroup({ group: 'payday', topic: 'orders', to: 'first' });
  return { ...broker, root, order, salary };
}

test.for(['key', 'queue'])('the least rights are enough to send, and to consume by %s', async (ordering) => {
  const { as } = await shop();
  await as('shop').producer.send({ topic: 'orders', key: 'order-1', body: 'paid' });
  const bodies: string[] = [];
  const consumer = as('billing').consumer({ group: 'billing', topic: 'orders', ordering });
  await consumer.start(({ body }) => void bodies.push(body.toString()));
  await expect.poll(() => bodies).toEqual(['created', 'paid']);
});

test('to cancel a delayed message takes the right to write its topic', async () => {
  const { as, root } = await shop();
  const ref = { topic: 'orders', key: 'order-1', dedupId: 'unpaid' };
  await root.producer.send({ ...ref, body: 'unpaid', delayMs: 1_800_000 });
  await expect(as('billing').producer.cancelDelayed(ref)).rejects.toMatchObject(DENIED);
  expect(await as('shop').producer.cancelDelayed(ref)).toEqual({ cancelled: true });
});

test('a client without the right is told which it lacks', async () => {
  const { as } = await shop();
  await expect(as('billing').producer.send({ topic: 'orders', body: 'x' })).rejects.toMatchObject({
    ...DENIED,
    message: expect.stringContaining('The account "billing" lacks the right "write" on the topic "orders"'),
  });
  const consumer = as('billing').consumer({ group: 'payday', topic: 'orders' });
  await expect(consumer.start(() => {})).rejects.toMatchObject(DENIED);
  await expect(as(undefined).producer.send({ topic: 'orders', body: 'x' })).rejects.toMatchObject(DENIED);
  await expect(as('unknown').admin.listTopics()).rejects.toMatchObject(DENIED);
});

test('a send creates its topic only for an admin of that name', async () => {
  const { as, root } = await shop();
  const { producer } = as('shop');
  await producer.send({ topic: 'own-1', body: 'x' });
  await expect(producer.send({ topic: 'new-1', body: 'x' })).rejects.toThrow(/"admin" to create the topic/);
  expect((await as('shop').ask(RequestCode.send, { topic: 'new-2' }, 'x')).remark).toMatch(/to create/);
  expect((await root.admin.listTopics()).map(({ name }) => name)).toEqual(['orders', 'own-1', 'payroll']);
});

test('a send is judged by the field that its code reads', async () => {
  const { ask } = (await shop()).as('shop');
  const errorOf = async (code, fields) => (await ask(code, fields, 'x')).fields.errorCode;
  expect(await errorOf(RequestCode.send, { topic: 'payroll', b: 'orders' })).toBe('ACCESS_DENIED');
  expect(await errorOf(RequestCode.sendCompact, { topic: 'orders', b: 'payroll' })).toBe('ACCESS_DENIED');
  expect(await errorOf(RequestCode.sendCompact, { topic: 'payroll', b: 'orders' })).toBeUndefined();
});

test('a position leads only to messages that the account may read', async () => {
  const { as, order, salary } = await shop();
  const { ask } = as('billing');
  for (const code of [RequestCode.fetchByPosition, RequestCode.sendBack]) {
    const errorAt = async ({ position }) =>
      (await ask(code, { topic: 'orders', group: 'billing', offset: String(position) })).fields.errorCode;
    expect(await errorAt(order)).toBeUndefined();
    expect(await errorAt(salary)).toBe('MESSAGE_NOT_FOUND');
  }
});

test('every entry of a heartbeat or a lock is checked, before any takes effect', async () => {
  const { as, root } = await shop();
  const { ask } = as('billing');
  const consumer = (groupName, ...topics) => ({
    groupName,
    subscriptionDataSet: topics.map((topic) => ({ topic })),
  });
  const own = consumer('billing', 'orders', '%RETRY%billing');
  const beat = async (...consumerDataSet) =>
    (await ask(RequestCode.heartbeat, {}, { clientID: 'c', consumerDataSet })).fields.errorCode;
  expect(await beat(own, consumer('payday', 'orders'))).toBe('ACCESS_DENIED');
  expect(await beat(consumer('billing', 'orders', 'payroll'))).toBe('ACCESS_DENIED');
  expect(await beat(consumer('billing', 'orders', '%DLQ%payday'))).toBe('ACCESS_DENIED');
  const mqSet = ['orders', 'payroll'].map((topic) => ({ topic, brokerName: 'broker-a', queueId: 0 }));
  const lock = await ask(RequestCode.lock, {}, { consumerGroup: 'billing', clientId: 'c', mqSet });
  expect(lock.fields.errorCode).toBe('ACCESS_DENIED');

  const { members, topics } = await root.admin.describeGroup('billing');
  expect([members, topics.map(({ topic, queues }) => [topic, queues[0].holder])]).toEqual([
    [],
    [['orders', undefined]],
  ]);
  expect(await beat(own)).toBeUndefined();
});

test('lists leave out what the account has no right on, and a denial does not tell what exists', async () => {
  const { as } = await shop();
  const { admin, ask } = as('billing');
  expect((await admin.listTopics()).map(({ name }) => name)).toEqual(['orders']);
  expect((await admin.listGroups()).map(({ name }) => name)).toEqual(['billing']);
  expect((await admin.describeTopic('orders')).groups).toEqual(['billing']);
  const jsonOf = async (code) => JSON.parse((await ask(code, { topic: 'orders' })).body.toString());
  expect(await jsonOf(RequestCode.topicList)).toEqual({ topicList: ['orders', '%RETRY%billing'] });
  expect(await jsonOf(RequestCode.groupsOfTopic)).toEqual({ groupList: ['billing'] });

  for (const topic of ['payroll', 'absent', '%RETRY%payday'])
    expect((await ask(RequestCode.route, { topic })).remark).toMatch(/has no right on the topic/);
});

test('a resize names only those of the groups that it waits for which the account may see', async () => {
  const { as, root } = await shop();
  await root.admin.resizeTopic('orders', 8);
  const waitedFor = async ({ admin }) =>
    (await admin.describeTopic('orders')).resize.waitingFor.map(({ group }) => group);
  expect(await waitedFor(root)).toEqual(['billing', 'payday']);
  expect(await waitedFor(as('billing'))).toEqual(['billing']);
});

test('dead letters show no topic to one who may not read it, and are no way to write to one', async () => {
  const { as, root } = await shop();
  const forged = { topic: '%RETRY%billing', reconsumeTimes: 99, properties: 'RETRY_TOPIC\u0001payroll' };
  expect((await as('billing').ask(RequestCode.send, forged, 'raise')).code).toBe(0);

  const listedFor = async (name) =>
    (await as(name).admin.listDeadLetters({ group: 'billing' })).deadLetters.length;
  expect([await listedFor('billing'), await listedFor('watcher')]).toEqual([1, 0]);
  const pull = { topic: '%DLQ%billing', key: 'x' };
  expect((await as('watcher').ask(RequestCode.findByKey, pull)).fields.errorCode).toBe('ACCESS_DENIED');
  await expect(as('operator').admin.redriveDeadLetters({ group: 'billing' })).rejects.toMatchObject(DENIED);
  expect((await root.admin.describeGroup('billing')).deadLetters).toBe(1);
});

test('no secret reaches the log or an error, even when it is given as the access key', async () => {
  const written: string[] = [];
  const stderr = vi
    .spyOn(process.stderr, 'write')
    .mockImplementation((text) => written.push(String(text)) > 0);
  const { as, address, close } = await shop({ logLevel: 'debug' });
  const { secretKey } = credentialsOf('shop');
  for (const client of [as('shop'), as('shop', { accessKey: secretKey, secretKey: 'shop' })]) {
    for (let count = 0; count < 3; count++) written.push((await client.ask(RequestCode.statistics)).remark);
  }
  await close();
  stderr.mockRestore();

  expect(written.filter((line) => line.includes('Denied a request'))).toHaveLength(2);
  expect(written.join()).not.toContain('the secret of');
  const misconfigured = () =>
    new Admin({ nameServer: address, credentials: { accessKey: 'a', secretKey: 4711 as never } });
  expect(misconfigured).toThrow(/^credentials must have an accessKey and a secretKey\D*$/);
});
