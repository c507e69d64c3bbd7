import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';
import { Admin, Producer, PullConsumer, PushConsumer, type TopicOptions } from '../../src/index.ts';
import { testBroker } from './broker.ts';
import { Child } from './child.ts';
import { byKey, gate, keyOfName, Ledger } from './ledger.ts';
import { testProxy } from './proxy.ts';

export const ORDERINGS = ['key', 'queue'] as const;
export const [topic, group] = ['orders', 'billing'];

const MEMBER_PROGRAM = fileURLToPath(new URL('member-process.js', import.meta.url));

/** A handler's work that throws for these messages. */
export const failOn =
  (...names: string[]) =>
  (name: string) => {
    if (names.includes(name)) throw new Error(`${name} was declined`);
  };

/**
 * A broker behind a proxy, with one topic, and clients that are closed after the test. `null` leaves the topic
 * to the first send.
 */
export async function stage(topicOptions: TopicOptions | null = { queues: 4 }, brokerOptions = {}) {
  const proxy = await testProxy();
  const nameServer = proxy.address;
  const broker = await testBroker({ advertise: nameServer, ...brokerOptions });
  proxy.target = broker.address;

  const [admin, producer] = [new Admin({ nameServer }), new Producer({ nameServer })];
  const clients = [admin, producer];
  const gates = [];
  onTestFinished(async () => {
    for (const { open } of gates) open();
    await Promise.all(clients.map((client) => client.close()));
  });
  if (topicOptions) await admin.createTopic(topic, topicOptions);

  const ledger = new Ledger();
  const [notices, errors] = [[], []];
  const consumer = (options = {}) => {
    const listeners = { onNotice: (notice) => notices.push(notice), onError: (error) => errors.push(error) };
    clients.push(new PushConsumer({ nameServer, group, topic, ...listeners, ...options }));
    return clients.at(-1);
  };
  const progress = async (name = group) => (await admin.describeGroup(name)).topics[0];

  return {
    nameServer,
    proxy,
    admin,
    producer,
    ledger,
    notices,
    errors,
    consumer,
    progress,
    dataDir: broker.dataDir,
    stopBroker: () => broker.close(),
    restartBroker: () => broker.restart(),
    explain: (key: string) => admin.explainKey({ group, topic, key }),

    /** Opens by itself after the test, so that no handler keeps a consumer from closing. */
    gate: () => gates[gates.push(gate()) - 1],

    send: (names: string[], message = {}) =>
      Promise.all(names.map((body) => producer.send({ topic, key: keyOfName(body), body, ...message }))),

    /** Starts a member whose handler the ledger watches. */
    consume: async (member: string, options = {}, work?: Parameters<Ledger['handler']>[1]) => {
      const started = consumer({ clientId: member, ...options });
      await started.start(ledger.handler(member, work));
      return started;
    },

    puller: (options = {}) => {
      clients.push(new PullConsumer({ nameServer, group, ...options }));
      return clients.at(-1);
    },

    /** Starts a member in a process of its own: see `member-process.js`. `lines` is what it has printed. */
    spawn: (options = {}, script = {}) => {
      const plan = JSON.stringify({ options: { nameServer, group, topic, ...options }, ...script });
      const child = Object.assign(new Child(process.execPath, [MEMBER_PROGRAM, plan]), { lines: [] });
      child.on('line', (line) => child.lines.push(line));
      onTestFinished(() => child.kill());
      return child;
    },

    /** Waits until the group has finished, and checks that exactly these succeeded: once each, and in order. */
    expectDone: async (names: string[]) => {
      await expect.poll(() => ledger.done.length).toBeGreaterThanOrEqual(names.length);
      await expect.poll(async () => (await progress()).lag).toBe(0);
      expect(byKey(ledger.done)).toEqual(byKey(names));
      expect(ledger.overlaps).toEqual([]);
    },
  };
}
