import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Queue, Worker } from 'groupmq';
import { Redis } from 'ioredis';
import { Child } from '../../test/support/child.ts';
import { freePort } from '../../test/system/interop/support/rocketmq.ts';
import { KEYS } from '../support/ordermq.ts';

const MESSAGES = 10_000;

/** Drains by key, on a Redis that syncs every write. */
export async function groupMqContender() {
  const directory = await mkdtemp(join(tmpdir(), 'ordermq-redis-'));
  const port = await freePort();
  const settings = {
    bind: '127.0.0.1',
    port,
    dir: directory,
    appendonly: 'yes',
    appendfsync: 'always',
    save: '',
  };
  const server = new Child(
    'redis-server',
    Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]),
  );
  const [banner] = await server.waitForLines(/Redis version=|Ready to accept/, 2);
  return {
    redisVersion: /version=([\d.]+)/.exec(banner!)?.[1],
    drain: (run: number) => drain(port, `bench-${run}`),
    async [Symbol.asyncDispose]() {
      await server.kill();
      await rm(directory, { recursive: true });
    },
  };
}

async function drain(port: number, namespace: string): Promise<number> {
  const redis = new Redis({ host: '127.0.0.1', port, maxRetriesPerRequest: null });
  const queue = new Queue({ redis, namespace });
  const padding = 'x'.repeat(1000);
  for (let number = 0; number < MESSAGES / KEYS; number++) {
    const add = (_, key: number) => queue.add({ groupId: `order-${key}`, data: { key, number, padding } });
    await Promise.all(Array.from({ length: KEYS }, add));
  }

  const nextNumbers = new Uint32Array(KEYS);
  let worker!: InstanceType<typeof Worker>;
  try {
    return await new Promise<number>((resolve, reject) => {
      let [count, startedAtMs] = [0, 0];
      const handler = async ({ data }) => {
        startedAtMs ||= performance.now();
        if (data.number !== nextNumbers[data.key]!++)
          reject(new Error(`groupmq has key ${data.key} out of order`));
        if (++count === MESSAGES) resolve((1000 * MESSAGES) / (performance.now() - startedAtMs));
      };
      worker = new Worker({ queue, handler, concurrency: 64 });
      void worker.run();
      setTimeout(() => reject(new Error(`groupmq gave ${count} of ${MESSAGES} messages`)), 120_000).unref();
    });
  } finally {
    await worker.close(1000);
    redis.disconnect();
  }
}
