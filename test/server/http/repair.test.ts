import { expect, test } from 'vitest';
import { declinePayments, stage } from './stage.ts';

const [topic, group, key] = ['orders', 'billing', 'order-1'];

test("a key's page opens at its head or at a searched id, and leads to every message", async () => {
  const { get, producer, consume, reaches } = await stage();
  const tagOf = (at: number) => (at === 4 ? 'paid' : 'noted');
  const sent = await Promise.all(
    Array.from({ length: 300 }, (_, at) => producer.send({ topic, key, tag: tagOf(at), body: `${at}` })),
  );
  await consume(group, declinePayments);
  await reaches(group, { lanes: { parked: 1 } });

  const pages = [await get('key', { topic, key })];
  expect(pages[0].focus.position).toBe(String(sent[4].position));
  expect(pages[0].messages.slice(3, 6).map(({ progress }) => progress[0])).toEqual([
    'finished',
    'head',
    'behind',
  ]);
  while (pages.at(-1).newer) pages.push(await get('key', { topic, key, after: pages.at(-1).newer }));
  expect(pages.flatMap(({ messages }) => messages.map(({ id }) => id))).toEqual(sent.map(({ id }) => id));

  const [{ id }] = (await get('search', { text: sent[170].id })).matches;
  const { messages, focus } = await get('key', { topic, key, id });
  expect(messages.find(({ position }) => position === focus.position).body.start).toBe('170');
});

test('a message without a key is found by its id, and shown in its lane', async () => {
  const { get, producer, consume, reaches } = await stage();
  const { id, queue } = await producer.send({ topic, tag: 'paid', body: 'keyless' });
  await consume(group, declinePayments);
  await reaches(group, { lanes: { parked: 1 } });
  const lane = { topic, shard: queue.brokerName, queue: queue.queueId };
  expect((await get('search', { text: id })).matches).toMatchObject([{ ...lane, id }]);
  for (const fields of [lane, { ...lane, id }])
    expect((await get('key', fields)).messages).toMatchObject([{ id, progress: ['head'] }]);
});
