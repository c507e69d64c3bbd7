import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { HeavyKeys } from '../../../src/core/topics/heavy-keys.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, gate, interleaved, someKeys } from '../../support/ledger.ts';

const topic = 'orders';

/** Key number k comes about `top / k` times, spread evenly over the stream. */
function zipf(keyCount: number, top: number): string[] {
  return Array.from({ length: keyCount }, (_, index) => {
    const count = Math.ceil(top / (index + 1));
    return Array.from({ length: count }, (_, nth) => ({
      key: `key-${index + 1}`,
      at: (nth + ((index * 0.618) % 1)) / count,
    }));
  })
    .flat()
    .sort((a, b) => a.at - b.at)
    .map(({ key }) => key);
}

test('the sketch keeps its error bound with far more keys than counters', () => {
  const stream = zipf(20_000, 5000);
  const sketch = new HeavyKeys(100);
  for (const key of stream) sketch.add(key);
  expect(sketch.heaviest(Infinity).length).toBeLessThanOrEqual(100);
  for (const [rank, [key, count]] of sketch.heaviest(3).entries()) {
    const truth = Math.ceil(5000 / (rank + 1));
    expect(key).toBe(`key-${rank + 1}`);
    expect(truth - count).toBeGreaterThanOrEqual(0);
    expect(truth - count).toBeLessThanOrEqual(stream.length / 101);
  }
});

async function stage(onFinished, options = {}) {
  const broker = await testBroker({ segmentBytes: 1 << 18 }, onFinished);
  const clients = clientsOf(broker.address, onFinished);
  await clients.admin.createTopic(topic, { queues: 4, ...options });
  const send = (keys: (string | undefined)[]) =>
    Promise.all(keys.map((key) => clients.producer.send({ topic, key, body: 'x' })));
  const laggingGroup = async (ordering: 'key' | 'queue') =>
    (await clients.consume({ group: 'billing', topic, ordering })).pause();
  return { send, laggingGroup, report: () => clients.admin.describeTopic(topic), ...clients };
}

describe.concurrent('the hot-spot report', () => {
  test('names the true top keys of a Zipf load, and each queue’s rate and lag', async ({
    expect,
    onTestFinished,
  }) => {
    const { send, laggingGroup, report, producer } = await stage(onTestFinished);
    await laggingGroup('queue');
    const keys = zipf(5000, 1500);
    await send(keys);
    const { queue } = await producer.send({ topic, key: 'key-1', body: 'x' });

    const { load, queues } = await report();
    expect(load.hotKeys.map(({ key }) => key)).toEqual(
      Array.from({ length: 10 }, (_, index) => `key-${index + 1}`),
    );
    expect(load).toMatchObject({ sampled: keys.length + 1, remedy: 'order-by-key' });
    const sizes = queues.map(({ maxOffset }) => maxOffset);
    expect(queues.map(({ lag }) => lag)).toEqual(sizes);
    expect(load.skew).toBeCloseTo(Math.max(...sizes) / (load.sampled / 4));
    expect(queues[queue.queueId]!.rate).toBeGreaterThan(0);
  });

  test.for([
    ['none', 'an even load that nobody lags on', undefined, () => someKeys(1000)],
    ['none', 'a group that orders by key already', 'key', () => someKeys(1000)],
    ['split', 'a lag of messages without keys', 'key', () => Array.from({ length: 1000 }, () => undefined)],
    ['neither', 'one key that is the load', 'queue', () => [...someKeys(300), ...Array(700).fill('whale')]],
  ] as const)('advises %s for %s', async ([remedy, , ordering, keys], { expect, onTestFinished }) => {
    const { send, laggingGroup, report } = await stage(onTestFinished);
    if (ordering) await laggingGroup(ordering);
    await send(keys());
    expect((await report()).load.remedy).toBe(remedy);
  });
});

describe.concurrent('a topic that splits by itself', () => {
  const autoSplit = { maxQueues: 6, lag: 20, forMs: 100 };

  test('does so once for one backlog, up to its maximum, and in order', async ({
    expect,
    onTestFinished,
  }) => {
    const { producer, consume, report } = await stage(onTestFinished, { queues: 2, autoSplit });
    const queueCount = async () => (await report()).queues.length;
    const keys = someKeys(100);
    const sendRounds = (from: number, to: number) =>
      Promise.all(
        interleaved(keys, from, to).map((body) =>
          producer.send({ topic, key: body.replace(/\d+$/, ''), body }),
        ),
      );
    let hold = gate();
    const { bodies } = await consume({ group: 'billing', topic, ordering: 'queue' }, () => hold.opened);

    await sendRounds(1, 3);
    await expect.poll(queueCount).toBe(4);
    await sleep(1500);
    expect(await queueCount()).toBe(4);
    hold.open();
    await expect.poll(async () => [bodies.length, (await report()).resize]).toEqual([300, undefined]);

    hold = gate();
    await sendRounds(4, 6);
    await expect.poll(queueCount).toBe(6);
    hold.open();
    await sendRounds(7, 7);
    await expect.poll(() => byKey(bodies)).toEqual(byKey(interleaved(keys, 1, 7)));
  });

  test('does not when one key is the load, or when the group is offline', async ({
    expect,
    onTestFinished,
  }) => {
    const { admin, send, consume, report } = await stage(onTestFinished, { autoSplit });
    await admin.resetGroup({ group: 'offline', topic, to: 'first' });
    await send(someKeys(200));
    await sleep(1200);
    await send(Array(500).fill('whale'));
    const { opened, open } = gate();
    await consume({ group: 'billing', topic, ordering: 'queue' }, () => opened);
    await sleep(1500);
    open();
    expect((await report()).queues).toHaveLength(4);
  });
});
