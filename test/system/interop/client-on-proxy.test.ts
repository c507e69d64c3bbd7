// Our client on the remoting port of RocketMQ 5's proxy, with two brokers behind it.
import { afterAll, beforeAll, test } from 'vitest';
import { startRocketMqProxy } from './support/rocketmq-proxy.ts';

const CLIENTS = new URL('support/proxy-clients.ts', import.meta.url);

let proxy;
beforeAll(async () => {
  proxy = await startRocketMqProxy({ brokers: 2 });
  await proxy.createTopics([
    { name: 'orders', queues: 2, type: 'FIFO' },
    { name: 'payments', queues: 1, type: 'FIFO' },
    { name: 'logs', queues: 1, type: 'NORMAL' },
  ]);
});
afterAll(() => proxy?.close());

const run = (name, ...args) => proxy.namespace.call(CLIENTS, name, proxy.remotingAddress, ...args);

test.concurrent(
  'un-awaited sends to a FIFO topic are consumed in order, and committed',
  async ({ expect }) => {
    const keys = Array.from({ length: 12 }, (_, n) => `order-${n}`);
    const steps = ['created', 'paid', 'packed', 'sent', 'completed'];
    const { errors, ...seen } = await run('sendAndConsume', 'orders', keys, steps);
    expect(errors.join()).not.toContain('The server answered');
    expect(seen).toEqual({
      brokers: ['broker-a', 'broker-b'],
      handled: Object.fromEntries(keys.map((key) => [key, steps])),
      later: { billing: ['refunded'], newcomers: ['refunded'] },
      pulled: ['created'],
    });
  },
);

test.concurrent('a message whose attempts are used up becomes a dead letter', async ({ expect }) => {
  expect(await run('deadLetter', 'payments')).toEqual(['bad', 'bad', 'good']);
});

test.concurrent('what the proxy does not take is refused by name, in a batch too', async ({ expect }) => {
  const refused = await run('refusals', 'orders', 'logs');
  expect(refused.noKeyOnNormal).toEqual(['ok', 'ok', 'ok']);
  expect(refused.keyOnNormal).not.toContain('ok');
  for (const [first] of [refused.keyOnNormal, refused.noKeyOnFifo])
    expect(first).toMatch(/^INVALID_ARGUMENT: .*message\.type/);
  expect(refused.missingTopic).toMatch(/^TOPIC_NOT_FOUND: .*proxy/);
  expect(refused.admin).toMatch(/^UNSUPPORTED: .*proxy/);
});

// It only borrows this cluster, and goes to the name server itself.
test.concurrent(
  'a static topic is refused by name, by the producer and both consumers',
  async ({ expect }) => {
    const outcomes = await proxy.namespace.call(CLIENTS, 'staticTopic', proxy.nameServer, 'fixed');
    expect(outcomes).toEqual(Array(3).fill(expect.stringMatching(/^UNSUPPORTED: "fixed" is a static topic/)));
  },
);
