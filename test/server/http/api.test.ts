import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { DEAD_LETTERING, declinePayments, stage } from './stage.ts';

test("a key's story tells each group's progress with each message", async () => {
  const { get, post, sendOrder, consume, reaches } = await stage();
  await sendOrder('order-1');
  await consume('audit', declinePayments, DEAD_LETTERING);
  await consume('billing', declinePayments);
  await consume('mail', () => {}, { tags: 'shipped' });
  await reaches('audit', { lag: 0, deadLettered: 1 });
  await reaches('billing', { lag: 2, lanes: { parked: 1 } });
  await reaches('mail', { lag: 0 });

  const story = () => get('key', { topic: 'orders', key: 'order-1' });
  const { standings, messages } = await story();
  expect(standings).toMatchObject([
    { group: 'audit', state: 'idle' },
    { group: 'billing', state: 'parked', lastError: expect.stringContaining('card declined') },
    { group: 'mail', state: 'idle' },
  ]);
  expect(messages.map(({ progress }) => progress)).toEqual([
    ['finished', 'finished', 'filtered'],
    ['deadLettered', 'head', 'filtered'],
    ['finished', 'behind', 'finished'],
  ]);

  const skip = { group: 'billing', topic: 'orders', key: 'order-1', position: standings[1].head.position };
  expect((await post('skip', skip)).text).toBe('{"skipped":true}');
  expect((await post('skip', skip)).text).toBe('{"skipped":false}');
  await reaches('billing', { lag: 0, skipped: 1 });
});

test('a body is cut between characters, and one that is not text is shown as bytes', async () => {
  const { get, producer } = await stage();
  for (const body of ['订'.repeat(2000), Buffer.from([0xff, 0x00])]) {
    await producer.send({ topic: 'orders', key: 'k', body });
  }
  expect((await get('key', { topic: 'orders', key: 'k' })).messages.map(({ body }) => body)).toEqual([
    { encoding: 'utf8', start: '订'.repeat(1365), sizeBytes: 6000, isWhole: false },
    { encoding: 'hex', start: 'ff00', sizeBytes: 2, isWhole: true },
  ]);
});

test('a search covers every topic, and takes a pasted key or an id', async () => {
  const { get, sendOrder } = await stage();
  const [{ id }] = await sendOrder('order-1');
  await sendOrder('order-1', 'refunds');
  const topicsWith = async (text) =>
    (await get('search', { text })).matches.map(({ topic, key }) => `${topic} ${key}`);
  expect(await topicsWith(' order-1\t')).toEqual(['orders order-1', 'refunds order-1']);
  expect(await topicsWith(id)).toEqual(['orders order-1']);
  expect(await topicsWith('order')).toEqual([]);
});

test('a full disk shows on the overview and in the metrics, and the broker stays ready', async () => {
  const { get, http } = await stage({ diskReserveBytes: Number.MAX_SAFE_INTEGER });
  expect(await get('overview')).toMatchObject({ isDiskFull: true });
  expect((await http('/metrics')).text).toMatch(/^ordermq_disk_full 1$/m);
  expect((await http('/readyz')).status).toBe(200);
});

test('bad input is refused with its cause', async () => {
  const { get, post, sendOrder } = await stage();
  await sendOrder('order-1');
  expect(await get('topic')).toMatchObject({
    code: 'INVALID_ARGUMENT',
    message: expect.stringContaining('topic'),
  });
  expect(await get('topic', { topic: 'nothing' })).toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  expect(await get('group', { group: 'nobody' })).toMatchObject({ code: 'GROUP_NOT_FOUND' });
  for (const queues of ['0', '1e3', '', 8])
    expect((await post('resize', { topic: 'orders', from: '4', queues })).status).toBe(400);
  expect((await post('skip', null)).status).toBe(400);
});

test('it works where the advertised address does not lead to the broker from inside', async () => {
  const deadEnd = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1');
  onTestFinished(() => void deadEnd.close());
  await once(deadEnd, 'listening');
  const { get } = await stage({ advertise: `127.0.0.1:${deadEnd.address().port}` });
  expect(await get('overview')).toMatchObject({ topics: [], groups: [] });
});
