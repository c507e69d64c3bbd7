import { expect, test } from 'vitest';
import { Meter } from '../../../src/server/shard/meter.ts';
import { Throughput } from '../../../src/server/shard/throughput.ts';

const HOUR_MS = 3_600_000;

test('a steady flow reads as its rate in every window, at any moment', () => {
  const meter = new Meter();
  for (let nowMs = 0; nowMs < 30 * HOUR_MS; nowMs += 1000) {
    if (nowMs > 0 && nowMs % 997_000 === 0) {
      for (const window of ['tenSeconds', 'minute', 'tenMinutes', 'hour', 'day'] as const) {
        const { messages, bytes, seconds } = meter.read(nowMs, window);
        expect([messages / seconds, bytes / seconds]).toEqual([5, 500]);
      }
    }
    meter.add(nowMs, 5, 500);
  }
});

test('a burst leaves each window in its time, and stays in the total', () => {
  const meter = new Meter();
  meter.add(5000, 7, 70);
  const at = (nowMs) =>
    (['minute', 'hour', 'day'] as const).map((window) => meter.read(nowMs, window).messages);
  expect([at(59_000), at(65_000), at(2 * HOUR_MS), at(25 * HOUR_MS)]).toEqual([
    [7, 7, 7],
    [0, 7, 7],
    [0, 0, 7],
    [0, 0, 0],
  ]);
  expect(meter.total).toEqual({ events: 1, messages: 7, bytes: 70 });
});

test('the totals are noted at each midnight, and a send is timed until it is durable', async () => {
  let nowMs = new Date(2030, 0, 1, 23).getTime();
  const throughput = new Throughput({ wallMs: () => nowMs, steadyMs: () => nowMs });
  const sendThenWait = async (messages, waitMs) => {
    throughput.noteSent({} as never, messages, 0, Promise.resolve());
    nowMs += waitMs;
    await Promise.resolve();
    throughput.tick();
    return [throughput.atMidnight.yesterday.sent, throughput.atMidnight.today.sent];
  };
  expect(await sendThenWait(1, 20)).toEqual([0, 0]);
  expect(await sendThenWait(2, 2 * HOUR_MS)).toEqual([0, 3]);
  expect(await sendThenWait(4, 24 * HOUR_MS)).toEqual([3, 7]);
  expect(throughput.sendsByWait).toEqual([0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]);
});
