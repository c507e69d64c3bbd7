import { onTestFinished } from 'vitest';
import {
  Admin,
  type Handler,
  Producer,
  PullConsumer,
  PushConsumer,
  type PushConsumerOptions,
} from '../../src/index.ts';

type OnFinished = (cleanUp: () => Promise<void>) => void;

/** Clients of one broker, which are closed after the test. */
export function clientsOf(nameServer: string, onFinished: OnFinished = onTestFinished) {
  const admin = new Admin({ nameServer, timeoutMs: 30_000 });
  const producer = new Producer({ nameServer });
  onFinished(() => admin.close());
  onFinished(() => producer.close({ signal: AbortSignal.abort() }));
  return {
    admin,
    producer,

    puller(group: string) {
      const consumer = new PullConsumer({ nameServer, group });
      onFinished(() => consumer.close());
      return consumer;
    },

    /** `bodies` grows as the handler succeeds. */
    async consume(options: PushConsumerOptions, handler: Handler = () => {}) {
      const consumer = new PushConsumer({ nameServer, onError: () => {}, onNotice: () => {}, ...options });
      onFinished(() => consumer.close());
      const bodies: string[] = [];
      await consumer.start(async (message, context) => {
        await handler(message, context);
        bodies.push(message.body.toString().trimEnd());
      });
      return { bodies, close: () => consumer.close(), pause: () => consumer.pause() };
    },

    progress: async (group: string) => (await admin.describeGroup(group)).topics[0]!,
  };
}
