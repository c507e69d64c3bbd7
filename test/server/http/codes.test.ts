import { expect, onTestFinished, test } from 'vitest';
import { refusal } from '../../../src/model/refusals.ts';
import { fromRefusal, toRefusal } from '../../../src/protocol/remoting/refusal.ts';
import { gate } from '../../support/ledger.ts';
import { stage as stageBehindProxy } from '../../support/stage.ts';
import { ACCOUNTS, basic, declinePayments, ROOT, stage, VIEWER } from './stage.ts';

test('a lane has its cause as a code and values, beside the sentence', async () => {
  const { admin, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  await consume('billing', declinePayments);
  await reaches('billing', { lanes: { parked: 1 } });
  expect(await admin.explainKey({ group: 'billing', topic: 'orders', key: 'order-1' })).toMatchObject({
    cause: { code: 'PARKED', attempts: 1 },
    reason: 'Its first message has failed once, and is parked until someone retries or skips it.',
  });
});

test("a refusal's detail reaches the console, be it the broker's, the client's or the API's own", async () => {
  const { admin, get, post } = await stage({ accounts: ACCOUNTS });
  await admin.createTopic('orders', { queues: 4 });
  await admin.createTopic('ledger', { global: true });
  const resize = async (account, topic, from, queues) =>
    JSON.parse((await post('resize', { topic, from, queues }, basic(account))).text).detail;

  expect(await get('topic', { topic: 'absent' }, basic(ROOT))).toEqual({
    code: 'TOPIC_NOT_FOUND',
    message: 'There is no topic "absent"',
    detail: { code: 'NO_TOPIC', topic: 'absent' },
  });
  expect((await get('group', { group: 'g' }, basic(ROOT))).detail).toEqual({ code: 'NO_GROUP', group: 'g' });
  expect((await get('overview')).detail).toEqual({ code: 'BAD_LOGIN' });
  expect([
    await resize(VIEWER, 'orders', '4', '8'),
    await resize(ROOT, 'orders', '2', '8'),
    await resize(ROOT, 'orders', '4', '0'),
    await resize(ROOT, 'ledger', '1', '2'),
  ]).toMatchObject([
    { code: 'RIGHT_MISSING', account: 'viewer', right: 'admin', kind: 'topic', name: 'orders' },
    { code: 'RESIZED_MEANWHILE', topic: 'orders', queues: 4 },
    { code: 'OUT_OF_RANGE', name: 'queues', value: '0', min: 1 },
    { code: 'RESIZE_ONE_QUEUE', topic: 'ledger', isGlobal: true },
  ]);
});

test('a refusal stands without a detail that is too long or malformed', () => {
  const wire = toRefusal(refusal({ code: 'NO_TOPIC', topic: 'x'.repeat(100_000) }));
  expect(wire.fields).not.toHaveProperty('detail');
  for (const detail of ['{', '7', '{"code":1}']) {
    const error = fromRefusal({ ...wire, fields: { ...wire.fields, detail } });
    expect([error.code, error.detail]).toEqual(['TOPIC_NOT_FOUND', undefined]);
  }
});

test('a resize whose reply was lost is still reported as a change', async () => {
  const { admin, proxy } = await stageBehindProxy();
  const isReply = ({ frame }) => frame.body.includes('"fromQueues"');
  const lost = proxy.next(isReply, 'cut');
  expect(await admin.resizeTopic('orders', 8)).toMatchObject({ changed: true, fromQueues: 4, toQueues: 8 });
  await lost;
});

test('a resize says whether it changed anything, and when it is done', async () => {
  const { admin, post, sendOrder, consume } = await stage();
  await admin.createTopic('orders', { queues: 4 });
  const same = await post('resize', { topic: 'orders', from: '4', queues: '4' });
  expect(JSON.parse(same.text)).toEqual({ changed: false, fromQueues: 4, toQueues: 4, done: true });
  expect((await admin.describeTopic('orders')).lastResize).toBeUndefined();
  expect(await admin.resizeTopic('orders', 2)).toEqual({
    changed: true,
    fromQueues: 4,
    toQueues: 2,
    done: true,
  });

  const hold = gate();
  await sendOrder('order-1');
  await consume('billing', () => hold.opened, { ordering: 'queue' });
  onTestFinished(hold.open);
  expect(await admin.resizeTopic('orders', 8)).toMatchObject({ changed: true, done: false });
  expect(await admin.resizeTopic('orders', 8)).toMatchObject({ changed: false, done: false });
  hold.open();
  await expect.poll(async () => (await admin.describeTopic('orders')).resize).toBeUndefined();
  expect((await admin.describeTopic('orders')).lastResize).toMatchObject({ fromQueues: 2, toQueues: 8 });
});
