// Work that is done in the same way on RocketMQ and on ordermq.
import { figureOf, note, repeat } from '../support/figures.ts';
import type { startJavaLoad } from '../support/java-load.ts';
import { KEYS, Producer } from '../support/ordermq.ts';

export const BACKLOG = 500_000;
export const LATENCY = { messages: 20_000, rate: 5000 };

export async function stockSends(
  java: Awaited<ReturnType<typeof startJavaLoad>>,
  newTopic: () => Promise<string>,
  runs: number,
) {
  note('  the stock Java producer');
  // The warm-up is longer, for the compilers on both sides.
  const many = await repeat(runs, async (run) =>
    java.run('send', await newTopic(), run ? 100_000 : 200_000, KEYS, 256),
  );
  const one = await repeat(runs, async (run) =>
    java.run('send', await newTopic(), run ? 5000 : 10_000, 1, 1),
  );
  return {
    stockManyThreads: figureOf(many.map(({ rate }) => rate)),
    stockManyThreadsP99Ms: figureOf(many.map(({ p99Ms }) => p99Ms)),
    stockOneThread: figureOf(one.map(({ rate }) => rate)),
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
