// The built package, as users get it.
import { measureSend } from '../../dist/cli/bench/workloads.js';
import { Admin } from '../../dist/index.js';
import { BrokerProcess } from '../../test/support/broker-process.ts';

export * from '../../dist/cli/bench/workloads.js';
export { Producer, PushConsumer } from '../../dist/index.js';

export const KEYS = 1000;
export const OUTSTANDING = 4096;

export type OrderMq = Awaited<ReturnType<typeof startOrderMq>>;

/** A broker with default settings, in a process of its own. */
export async function startOrderMq() {
  const broker = await BrokerProcess.start();
  const client = { nameServer: broker.address };
  const admin = new Admin({ ...client, timeoutMs: 60_000 });
  let topicCount = 0;

  /** A new, empty topic, and what to send to it. */
  const load = async (messages: number, { keys = KEYS, queues = 8, bodyBytes = 1024 } = {}) => {
    const topic = `bench-${++topicCount}`;
    await admin.createTopic(topic, { queues });
    return { client, topic, messages, keys, bodyBytes };
  };
  return {
    broker,
    client,
    admin,
    load,
    async backlog(...plan: Parameters<typeof load>) {
      const filled = await load(...plan);
      return { ...filled, sendRate: await measureSend(filled, OUTSTANDING) };
    },
    async [Symbol.asyncDispose]() {
      await admin.close();
      await broker.close();
    },
  };
}
