import { describe, expect, test } from 'vitest';
import type { BrokerOptions } from '../../../src/broker.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { outcome, stored, storedByKey, testProducer } from './stored.ts';

const topic = 'orders';
const HOUR_MS = 3_600_000;

async function stage(options: BrokerOptions = {}) {
  const broker = await testBroker(options);
  const clients = clientsOf(broker.address);
  const { producer, admin } = clients;
  await admin.createTopic(topic, { queues: 4 });
  return {
    ...clients,
    broker,
    send: (key: string | undefined, dedupId: string | undefined, body = `${dedupId}`, more = {}) =>
      producer.send({ topic, key, dedupId, body, ...more }),
    cancel: async (key: string | undefined, by) =>
      (await producer.cancelDelayed({ topic, key, ...by })).cancelled,
    bodies: () => storedByKey(broker.address, topic),
    described: () => admin.describeTopic(topic),
  };
}

describe('dedupId', () => {
  test('is stored once for its topic and key, within a batch and across producers, and repeats are counted', async () => {
    const { broker, producer, send, bodies, described } = await stage();
    const results = await Promise.all([
      send('A', '付款-1', 'first'),
      send('A', undefined, 'plain'),
      send('A', '付款-1', 'second'),
      send('B', '付款-1', 'other key'),
      send('A', 'p2', 'last'),
      ...['keyless', 'keyless again'].map((body) => send(undefined, '付款-1', body)),
      producer.send({ topic: 'refunds', key: 'A', dedupId: '付款-1', body: 'other topic' }),
    ]);
    const repeat = await testProducer(broker.address).send({
      topic,
      key: 'A',
      dedupId: '付款-1',
      body: 'third',
    });

    expect(results.flatMap(({ duplicate }, at) => (duplicate ? [at] : []))).toEqual([2, 6]);
    expect([results[2], repeat]).toEqual(Array(2).fill({ ...results[0], duplicate: true }));
    expect(await bodies()).toEqual({ A: ['first', 'plain', 'last'], B: ['other key'], '': ['keyless'] });
    expect(await described()).toMatchObject({ repeatedSends: 3, dedupIds: 4, dedupWindowMs: 600_000 });
  });

  test('outlasts a resize, checkpoints, the deletion of its message and a restart, but not its topic', async () => {
    const { broker, admin, send, consume, described } = await stage({ segmentBytes: 4096, retentionMs: 1 });
    const consumer = await consume({ group: 'billing', topic });
    const first = await send('A', 'p1');
    await admin.resizeTopic(topic, 7);
    const isDeleted = async () => {
      await send('B', undefined, 'x'.repeat(8000));
      return (await described()).queues[first.queue.queueId].minOffset > first.offset;
    };
    await expect.poll(isDeleted).toBe(true);
    await consumer.close();
    await broker.restart();
    expect(await send('A', 'p1')).toEqual({ ...first, duplicate: true });

    await admin.deleteTopic(topic);
    await admin.createTopic(topic, { queues: 4 });
    expect(await send('A', 'p1')).toMatchObject({ duplicate: false });
  });

  test('at the bound is refused, with what follows it in its key alone, until some expire', async () => {
    const { admin, send, bodies, described } = await stage({ maxDedupIds: 2 });
    await Promise.all([send('A', 'a1'), send('B', 'b1')]);

    const sends = [
      send('A', undefined, 'before'),
      send('A', 'a2'),
      send('A', undefined),
      send('B', undefined, 'free'),
    ];
    expect(await Promise.all(sends.map(outcome))).toEqual([
      'stored',
      'DEDUP_FULL',
      'EARLIER_SEND_FAILED',
      'stored',
    ]);
    await expect(sends[1]).rejects.toMatchObject({
      retryable: true,
      message: expect.stringContaining('maxDedupIds'),
    });
    expect(await send('A', 'a1')).toMatchObject({ duplicate: true });

    await admin.configureTopic(topic, { dedupWindowMs: 1 });
    await expect.poll(described).toMatchObject({ dedupIds: 0, dedupWindowMs: 1 });
    await Promise.all([send('A', 'a1'), send('A', 'a2')]);
    expect(await bodies()).toEqual({ A: ['a1', 'before', 'a1', 'a2'], B: ['b1', 'free'] });
  });

  test('is no part of the message, so a redriven or forwarded copy is no repeat', async () => {
    const { broker, admin, producer, send, consume } = await stage();
    await send('A', 'payment-81', 'paid');
    let failures = 1;
    const options = {
      group: 'billing',
      topic,
      retry: { maxAttempts: 1, onExhausted: 'dead-letter' },
    } as const;
    const { bodies } = await consume(options, () => {
      if (failures-- > 0) throw new Error('declined');
    });
    await expect.poll(() => admin.describeGroup('billing')).toMatchObject({ deadLetters: 1 });
    await admin.redriveDeadLetters({ group: 'billing' });
    await expect.poll(() => bodies).toEqual(['paid']);

    const [found] = await admin.findMessages({ topic, key: 'A' });
    expect(await producer.send(found)).toMatchObject({ duplicate: false });
    expect(
      JSON.stringify((await stored(broker.address, topic)).map(({ properties }) => properties)),
    ).not.toContain('payment-81');
  });

  test('must be text that the wire can carry', async () => {
    const { send } = await stage();
    const sends = ['', 17, 'a\u0002b', '\ud800', 'x'.repeat(1025)].map((id, at) =>
      send(`k${at}`, id as never, 'x'),
    );
    expect(await Promise.all(sends.map(outcome))).toEqual(Array(5).fill('INVALID_ARGUMENT'));
  });
});

describe('cancelDelayed', () => {
  const later = { delayMs: HOUR_MS };

  test('works past the dedup window and a restart, by either name, and may be repeated', async () => {
    const { broker, admin, send, cancel, described } = await stage();
    await admin.configureTopic(topic, { dedupWindowMs: 1 });
    await Promise.all([send('A', 'unpaid', 'x', later), send('B', 'unpaid', 'x', later)]);
    const { id } = await send(undefined, undefined, 'x', later);
    await expect.poll(described).toMatchObject({ dedupIds: 0 });
    await send('A', 'unpaid', 'stored again, since the window has passed', later);
    await broker.restart();

    const cancelBoth = () => Promise.all([cancel('A', { dedupId: 'unpaid' }), cancel(undefined, { id })]);
    expect(await cancelBoth()).toEqual([true, true]);
    await broker.restart();
    expect(await cancelBoth()).toEqual([true, true]);
    expect(await described()).toMatchObject({ delayed: 1 });
  });

  test('takes its place among the sends that nobody has awaited', async () => {
    const { send, cancel, bodies, described } = await stage();
    const soon = { delayMs: 100 };
    const results = await Promise.all([
      send('A', 'a', 'cancelled', soon),
      cancel('A', { dedupId: 'a' }),
      cancel('A', { dedupId: 'b' }),
      send('A', 'b', 'spared', soon),
      send('A', 'a', 'a repeat does not bring it back', soon),
    ]);
    expect(results).toMatchObject([
      { duplicate: false },
      true,
      false,
      { duplicate: false },
      { duplicate: true },
    ]);
    await expect.poll(described).toMatchObject({ delayed: 0 });
    expect(await bodies()).toEqual({ A: ['spared'] });
  });

  test.for([
    ['due soon', { delayMs: 20 }],
    ['due as it arrives', { deliverAt: new Date(1) }],
  ])(
    'says no for a delivered message that was %s, even if one of its name was once cancelled',
    async ([, due]) => {
      const { broker, admin, send, cancel, bodies, described } = await stage();
      await admin.configureTopic(topic, { dedupWindowMs: 1 });
      await Promise.all([send('A', 'a', 'cancelled', later), cancel('A', { dedupId: 'a' })]);
      await expect.poll(described).toMatchObject({ dedupIds: 0 });
      const { id } = await send('A', 'a', 'delivered', due);
      await expect.poll(bodies).toEqual({ A: ['delivered'] });
      await broker.restart();
      expect([await cancel('A', { dedupId: 'a' }), await cancel('A', { id })]).toEqual([false, false]);
    },
  );

  test('a message that it could cancel keeps its order among others of one past due time', async () => {
    const { send, bodies } = await stage();
    const past = { deliverAt: new Date(1) };
    await Promise.all([
      send('A', 'a', '1', past),
      send('A', undefined, '2', past),
      send('A', 'b', '3', past),
    ]);
    await expect.poll(bodies).toEqual({ A: ['1', '2', '3'] });
  });

  test('reaches no other topic, creates none, and needs exactly one name', async () => {
    const { admin, producer, send, cancel } = await stage();
    const { id } = await send('A', 'a', 'x', later);
    await admin.createTopic('refunds');
    expect(await producer.cancelDelayed({ topic: 'refunds', key: 'A', id })).toEqual({ cancelled: false });
    expect(await outcome(producer.cancelDelayed({ topic: 'ordres', id }))).toBe('TOPIC_NOT_FOUND');
    for (const by of [{}, { id, dedupId: 'a' }, { dedupID: 'a' }, { id: 7 }])
      expect(await outcome(cancel('A', by))).toBe('INVALID_ARGUMENT');
  });
});
