// One dimension grows at a time, each on a new broker.
import { msToFirstSend } from './contenders/common.ts';
import { note, printTable, rounded, watchMemory } from './support/figures.ts';
import { measureDrain, measureSend, type OrderMq, OUTSTANDING, startOrderMq } from './support/ordermq.ts';

const MILLION = 1_000_000;

interface Shape {
  messages?: number;
  keys?: number;
  queues?: number;
  connections?: number;
  groups?: number;
}

const SHAPES: [string, Shape][] = [
  ['1 million messages, 1,000 keys, 10 queues, 1 group', {}],
  ['10 million messages', { messages: 10 * MILLION }],
  ['1,000,000 keys', { keys: MILLION }],
  ['10,000 queues, 100,000 keys', { queues: 10_000, keys: 100_000 }],
  ['10 producer connections', { connections: 10 }],
  ['1,000 producer connections', { connections: 1000 }],
  ['20 groups of 200,000 messages, their rates summed', { messages: 200_000, groups: 20 }],
];

export async function scale(): Promise<void> {
  const rows: Record<string, string>[] = [];
  for (const [label, shape] of SHAPES) {
    note(label);
    await using ordermq = await startOrderMq();
    rows.push({ Shape: label, ...(await measure(ordermq, shape)) });
  }
  printTable('Scale', rows);
}

async function measure({ broker, load }: OrderMq, shape: Shape) {
  const { messages = MILLION, keys, queues = 10, connections = 1, groups = 1 } = shape;
  const peakMemoryMb = watchMemory(broker.pid);
  const whole = await load(messages, { keys, queues });
  const shares = Array.from({ length: connections }, (_, index) => ({
    ...whole,
    messages: messages / connections,
    share: { index, count: connections },
  }));
  const sendRate = await rateOf(
    messages,
    shares.map((share) => measureSend(share, Math.ceil(OUTSTANDING / connections))),
  );
  const drains = Array.from({ length: groups }, (_, index) =>
    measureDrain(whole, { group: `group-${index}` }),
  );
  const drainRate = await rateOf(messages * groups, drains);
  const memoryMb = peakMemoryMb();
  await broker.kill();
  const restartMs = await msToFirstSend(broker.address, whole.topic, () => broker.restart());
  return {
    'Send (msg/s)': rounded(sendRate),
    'Drain by key (msg/s)': rounded(drainRate),
    'Peak memory (MB)': rounded(memoryMb),
    'SIGKILL to first send (ms)': rounded(restartMs),
  };
}

async function rateOf(count: number, work: Promise<unknown>[]): Promise<number> {
  const startedAtMs = performance.now();
  await Promise.all(work);
  return (1000 * count) / (performance.now() - startedAtMs);
}
