import { setTimeout as sleep } from 'node:timers/promises';
import { Admin } from '../../dist/index.js';
import { startRocketMq } from '../../test/system/interop/support/rocketmq.ts';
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

/** Each method is one run. */
export async function rocketMqContender() {
  const options = {
    version: ROCKETMQ_VERSION,
    brokerConfig: BROKER_CONFIG,
    heapMb: 2048,
    // Its start script fixes the heap's size too, though at 8 GiB, and touches all of it at once.
    jvmOptions: ['-Xms2048m', '-XX:+UseG1GC'],
  };
  const { nameServer, brokers, close } = await startRocketMq(options);
  const broker = brokers[0]!;
  const java = await startJavaLoad(nameServer).catch(async (error: unknown) => {
    await close();
    throw error;
  });
  const admin = new Admin({ nameServer, timeoutMs: 60_000 });
  let topicCount = 0;
  const newTopic = async (queues = 8) => {
    await admin.createTopic(`bench-${++topicCount}`, { queues });
    return `bench-${topicCount}`;
  };
  const filledTopic = async (queues: number, messages: number, threads: number) => {
    const topic = await newTopic(queues);
    return { topic, ...(await java.run('batch', topic, messages, KEYS, threads)) };
  };
  let firstTopic: string | undefined;
  let filled: Awaited<ReturnType<typeof filledTopic>>;
  let slowLoad: typeof filled | undefined;
  return {
    pid: () => broker.pid!,
    async start() {
      firstTopic ??= await newTopic();
      await broker.kill();
      // Its name server has then noticed, and will take the new registration at once.
      await sleep(500);
      return msToFirstSend(nameServer, firstTopic, () => broker.restart());
    },
    ...stockSends(java, newTopic),
    fill: async () => (filled = await filledTopic(8, BACKLOG, 64)).rate,
    drain: async () => (await java.run('drain', filled.topic, BACKLOG, KEYS, 0)).rate,
    async slowHandler() {
      slowLoad ??= await filledTopic(4, 2000, 8);
      return (await java.run('drain', slowLoad.topic, 2000, KEYS, 5)).rate;
    },
    latencyMs: async () =>
      (await java.run('latency', await newTopic(), LATENCY.messages, KEYS, LATENCY.rate)).p99Ms,
    async [Symbol.asyncDispose]() {
      await Promise.all([java[Symbol.asyncDispose](), admin.close()]);
      await close();
    },
  };
}
