import { expect, onTestFinished, test, vi } from 'vitest';
import { someKeys } from '../../support/ledger.ts';
import { stage } from '../http/stage.ts';

const topic = 'orders';
const times = (count, key) => Array.from({ length: count }, () => key);

async function setUp(queues = 4) {
  const parts = await stage();
  const { admin, producer, consume } = parts;
  await admin.createTopic(topic, { queues });
  return {
    ...parts,
    send: (keys) => Promise.all(keys.map((key) => producer.send({ topic, key, body: 'x' }))),
    load: async () => (await admin.describeTopic(topic)).load,
    lag: async (ordering) => (await consume('billing', () => {}, { ordering })).pause(),
  };
}

function letPass(ms) {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + ms, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
}

test("today's hot key is named, and not yesterday's", async () => {
  const { send, load } = await setUp();
  await send(times(1000, 'yesterday'));
  letPass(86_400_000);
  expect(await load()).toMatchObject({ sampled: 0, hotKeys: [], finding: { code: 'HEALTHY' } });
  await send(times(120, 'today'));
  expect(await load()).toMatchObject({ sampled: 120, finding: { code: 'HOT_KEY', key: 'today', share: 1 } });
});

test('an even topic is not told to resize again, nor is a group that has yet to reach the new queues', async () => {
  const { admin, send, load, lag } = await setUp(2);
  await send(times(400, undefined));
  await admin.resizeTopic(topic, 8);
  expect(await load()).toMatchObject({ sampled: 0, finding: { code: 'HEALTHY' } });
  await lag('queue');
  expect(await load()).toMatchObject({ remedy: 'none', finding: { code: 'BACKLOG_BEFORE_RESIZE' } });
});

test('a group is judged by what it has left, however long ago that was sent', async () => {
  const { send, load, lag } = await setUp();
  await lag('queue');
  await send(times(300, 'whale'));
  letPass(120_000);
  expect(await load()).toMatchObject({
    remedy: 'neither',
    finding: { code: 'BACKLOG_OF_ONE_KEY', group: 'billing', key: 'whale' },
  });
});

test('a group by key gets advice too, and one that has stopped does not hide it', async () => {
  const { admin, send, load, lag } = await setUp(1);
  await admin.resetGroup({ group: 'archive', topic, to: 'first' });
  await send(someKeys(200));
  expect((await load()).finding).toEqual({ code: 'GROUP_STOPPED', group: 'archive' });
  await admin.resetGroup({ group: 'billing', topic, to: 'last' });
  await lag('key');
  await send(someKeys(200));
  expect((await load()).finding).toEqual({ code: 'NEEDS_CONSUMERS', group: 'billing' });
});

test('a group behind a parked message is not told to resize', async () => {
  const { send, load, consume, reaches } = await setUp(1);
  await send(times(200, undefined));
  await consume('billing', () => Promise.reject(new Error('declined')), { ordering: 'queue' });
  await reaches('billing', { lanes: { parked: 1 } });
  expect(await load()).toMatchObject({ remedy: 'none', finding: { code: 'GROUP_BLOCKED' } });
});
