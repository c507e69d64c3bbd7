import { startJavaLoad } from '../support/java-load.ts';
import { measureDrain, measureLatencies, percentile, startOrderMq } from '../support/ordermq.ts';
import { BACKLOG, LATENCY, msToFirstSend, stockSends } from './common.ts';

/** Each method is one run. */
export async function orderMqContender() {
  const ordermq = await startOrderMq();
  const { broker, load, backlog } = ordermq;
  const java = await startJavaLoad(broker.address).catch(async (error: unknown) => {
    await ordermq[Symbol.asyncDispose]();
    throw error;
  });
  let filled: Awaited<ReturnType<typeof backlog>>;
  let slowLoad: typeof filled | undefined;
  return {
    pid: () => broker.pid,
    async start() {
      await broker.kill();
      return msToFirstSend(broker.address, 'first', () => broker.restart());
    },
    ...stockSends(java, async () => (await load(0)).topic),
    fill: async () => (filled = await backlog(BACKLOG)).sendRate,
    drainByQueue: (run: number) => measureDrain(filled, { group: `by-queue-${run}`, ordering: 'queue' }),
    drainByKey: (run: number) => measureDrain(filled, { group: `by-key-${run}` }),
    oneKey: async () => (await backlog(200_000, { keys: 1 })).sendRate,
    async slowHandler(run: number) {
      slowLoad ??= await backlog(150_000, { queues: 4 });
      return measureDrain(slowLoad, { group: `slow-${run}`, concurrency: 512, handlerMs: 5 });
    },
    async latencyMs() {
      const latenciesMs = await measureLatencies(
        await load(LATENCY.messages),
        { group: 'latency' },
        LATENCY.rate,
      );
      return percentile(latenciesMs, 0.99);
    },
    async [Symbol.asyncDispose]() {
      await java[Symbol.asyncDispose]();
      await ordermq[Symbol.asyncDispose]();
    },
  };
}
