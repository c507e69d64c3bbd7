import { figureOf, note, repeat, watchMemory } from '../support/figures.ts';
import { startJavaLoad } from '../support/java-load.ts';
import { measureDrain, measureLatencies, percentile, startOrderMq } from '../support/ordermq.ts';
import { BACKLOG, LATENCY, msToFirstSend, stockSends } from './common.ts';

export async function measureOrderMq(runs: number) {
  await using ordermq = await startOrderMq();
  const { broker, load, backlog } = ordermq;
  const startMs: number[] = [];
  for (let run = 0; run < runs; run++) {
    await broker.kill();
    startMs.push(await msToFirstSend(broker.address, 'first', () => broker.restart()));
  }

  const peakMemoryMb = watchMemory(broker.pid);
  const java = await startJavaLoad(broker.address);
  const sends = await stockSends(java, async () => (await load(0)).topic, runs).finally(
    java[Symbol.asyncDispose],
  );
  note('  our producer, and draining');
  const backlogs = await repeat(runs, async () => {
    const filled = await backlog(BACKLOG);
    const byQueue = await measureDrain(filled, { group: 'by-queue', ordering: 'queue' });
    return { send: filled.sendRate, byQueue, byKey: await measureDrain(filled, { group: 'by-key' }) };
  });
  const oneKey = await repeat(runs, async () => (await backlog(200_000, { keys: 1 })).sendRate);
  note('  a 5 ms handler, and latency');
  const slowLoad = await backlog(150_000, { queues: 4 });
  const slow = await repeat(runs, (run) =>
    measureDrain(slowLoad, { group: `slow-${run}`, concurrency: 512, handlerMs: 5 }),
  );
  const latencyMs = await repeat(runs, async () =>
    percentile(
      await measureLatencies(await load(LATENCY.messages), { group: 'latency' }, LATENCY.rate),
      0.99,
    ),
  );
  return {
    ...sends,
    send: figureOf(backlogs.map(({ send }) => send)),
    oneKey: figureOf(oneKey),
    drainByQueue: figureOf(backlogs.map(({ byQueue }) => byQueue)),
    drainByKey: figureOf(backlogs.map(({ byKey }) => byKey)),
    slowHandler: figureOf(slow),
    latencyMs: figureOf(latencyMs),
    startMs: figureOf(startMs),
    memoryMb: figureOf([peakMemoryMb()]),
  };
}
