// Work that is done in the same way on RocketMQ and on ordermq.
import type { startJavaLoad } from '../support/java-load.ts';
import { KEYS, Producer } from '../support/ordermq.ts';

export const BACKLOG = 500_000;
export const LATENCY = { messages: 20_000, rate: 5000 };

/** One run of each kind. The warm-up is longer, for the compilers on both sides. */
export function stockSends(java: Awaited<ReturnType<typeof startJavaLoad>>, newTopic: () => Promise<string>) {
  return {
    stockManyThreads: async (run: number) =>
      java.run('send', await newTopic(), run ? 100_000 : 300_000, KEYS, 256),
    stockOneThread: async (run: number) => java.run('send', await newTopic(), run ? 5000 : 15_000, 1, 1),
  };
}

/** From starting a broker's process until it has acknowledged a send. */
export async function msToFirstSend(
  nameServer: string,
  topic: string,
  start: () => Promise<void>,
): Promise<number> {
  await using producer = new Producer({ nameServer });
  const startedAtMs = performance.now();
  await start();
  await producer.send({ topic, key: 'first', body: 'first' });
  return performance.now() - startedAtMs;
}
