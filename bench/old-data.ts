// Whether a consumer that reads old data as fast as it can stalls a producer.
import { fileURLToPath } from 'node:url';
import { Child } from '../test/support/child.ts';
import { printTable, rounded } from './support/figures.ts';
import { type OrderMq, percentile, Producer, startOrderMq } from './support/ordermq.ts';

const READER = fileURLToPath(new URL('support/reader.ts', import.meta.url));
const SENDS = 2000;

export async function oldData(): Promise<void> {
  await using ordermq = await startOrderMq();
  const old = await ordermq.backlog(1_000_000);
  await awaitedSends(ordermq);
  const alone = await awaitedSends(ordermq);
  const reader = new Child(process.execPath, ['--import', 'tsx', READER, JSON.stringify(old)]);
  try {
    await reader.waitForLine(/^reading/);
    const result = reader.waitForLine(/^rate /);
    const beside = await awaitedSends(ordermq);
    const readRate = Number((await result).split(' ')[1]);
    printTable('One awaited send after another', [
      { Case: 'Alone', ...alone },
      { Case: `While a group reads old data at ${rounded(readRate)} msg/s`, ...beside },
    ]);
  } finally {
    await reader.kill();
  }
}

async function awaitedSends({ client, load }: OrderMq) {
  const { topic } = await load(0);
  await using producer = new Producer(client);
  const timesMs: number[] = [];
  while (timesMs.length < SENDS) {
    const sentAtMs = performance.now();
    await producer.send({ topic, key: 'order-0', body: Buffer.alloc(1024) });
    timesMs.push(performance.now() - sentAtMs);
  }
  timesMs.sort((a, b) => a - b);
  return {
    'Median (ms)': rounded(percentile(timesMs, 0.5)),
    'p99 (ms)': rounded(percentile(timesMs, 0.99)),
    'Longest (ms)': rounded(timesMs.at(-1)!),
  };
}
