import { setTimeout as sleep } from 'node:timers/promises';
import { Admin } from '../../dist/index.js';
import { startRocketMq } from '../../test/interop/support/rocketmq.ts';
import { figureOf, note, repeat, watchMemory } from '../support/figures.ts';
import { ROCKETMQ_VERSION, startJavaLoad } from '../support/java-load.ts';
import { KEYS } from '../support/ordermq.ts';
import { BACKLOG, LATENCY, msToFirstSend, stockSends } from './common.ts';

/** The sizes that RocketMQ ships with, in place of the tests' small ones. */
const BROKER_CONFIG = {
  flushDiskType: 'SYNC_FLUSH',
  mappedFileSizeCommitLog: 2 ** 30,
  mappedFileSizeConsumeQueue: 6_000_000,
  maxHashSlotNum: 5_000_000,
  maxIndexNum: 20_000_000,
};

export async function measureRocketMq(runs: number) {
  const options = {
    version: ROCKETMQ_VERSION,
    brokerConfig: BROKER_CONFIG,
    heapMb: 2048,
    // Its start script fixes the heap's size too, though at 8 GiB, and touches all of it at once.
    jvmOptions: ['-Xms2048m', '-XX:+UseG1GC'],
  };
  const { nameServer, brokers, close } = await startRocketMq(options);
  try {
    const broker = brokers[0]!;
    await using admin = new Admin({ nameServer, timeoutMs: 60_000 });
    let topicCount = 0;
    const newTopic = async (queues = 8) => {
      await admin.createTopic(`bench-${++topicCount}`, { queues });
      return `bench-${topicCount}`;
    };
    await newTopic();
    const startMs: number[] = [];
    for (let run = 0; run < runs; run++) {
      await broker.kill();
      // Its name server has then noticed, and will take the new registration at once.
      await sleep(500);
      startMs.push(await msToFirstSend(nameServer, 'bench-1', () => broker.restart()));
    }

    await using java = await startJavaLoad(nameServer);
    const peakMemoryMb = watchMemory(broker.pid!);
    const sends = await stockSends(java, newTopic, runs);
    note('  batches, and draining them');
    const backlogs = await repeat(runs, async () => {
      const topic = await newTopic();
      const batched = (await java.run('batch', topic, BACKLOG, KEYS, 64)).rate;
      return { batched, drain: (await java.run('drain', topic, BACKLOG, KEYS, 0)).rate };
    });
    note('  a 5 ms handler, and latency');
    const slowTopic = await newTopic(4);
    await java.run('batch', slowTopic, 2000, KEYS, 8);
    const slow = await repeat(runs, async () => (await java.run('drain', slowTopic, 2000, KEYS, 5)).rate);
    const latency = await repeat(runs, async () =>
      java.run('latency', await newTopic(), LATENCY.messages, KEYS, LATENCY.rate),
    );
    return {
      ...sends,
      batched: figureOf(backlogs.map(({ batched }) => batched)),
      drain: figureOf(backlogs.map(({ drain }) => drain)),
      slowHandler: figureOf(slow),
      latencyMs: figureOf(latency.map(({ p99Ms }) => p99Ms)),
      startMs: figureOf(startMs),
      memoryMb: figureOf([peakMemoryMb()]),
    };
  } finally {
    await close();
  }
}
