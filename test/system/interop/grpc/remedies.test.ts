// Ordinary FIFO code, at default settings, on ordermq and on RocketMQ with its proxy.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { Admin } from '../../../../src/index.ts';
import { BrokerProcess } from '../../../support/broker-process.ts';
import { LANGUAGES, patiently, startAllGrpcClients } from '../support/grpc-clients.ts';
import { startRocketMqProxy } from '../support/rocketmq-proxy.ts';
import { keysOf, Ledger, range, sendSteps } from './steps.ts';

const HEALTHY = keysOf(1000);
const STEPS = 2;
const QUEUES = 8;
const PATIENCE = { timeout: 200_000, interval: 500 };
const GROUPS = LANGUAGES.flatMap((language) => [`failing-${language}`, `resized-${language}`]);

const ORDERMQ = {
  name: 'ordermq',
  keepsOrder: true,
  quietMs: 60_000,
  async start() {
    const broker = await BrokerProcess.start();
    const admin = new Admin({ nameServer: broker.address, timeoutMs: 60_000 });
    for (const topic of ['failing', 'resized']) await admin.createTopic(topic, { queues: QUEUES });
    return {
      endpoints: broker.address,
      resize: (topic, queues) => admin.resizeTopic(topic, queues),
      close: () => admin.close().then(() => broker.close()),
    };
  },
};

const ROCKETMQ = {
  name: 'RocketMQ 5.5.0',
  keepsOrder: false,
  quietMs: 15_000,
  async start() {
    // By default the proxy goes on with an old route for 20 s.
    const proxy = await startRocketMqProxy({
      proxyConfig: { topicRouteServiceCacheExpiredSeconds: 1, topicRouteServiceCacheRefreshSeconds: 1 },
    });
    await proxy.createTopics(['failing', 'resized'].map((name) => ({ name, queues: QUEUES, type: 'FIFO' })));
    await proxy.createFifoGroups(GROUPS);
    return {
      endpoints: proxy.grpcAddress,
      namespace: proxy.namespace,
      resize: (name, queues) => proxy.createTopics([{ name, queues, type: 'FIFO' }]).then(() => sleep(2000)),
      close: proxy.close,
    };
  },
};

describe.for([ORDERMQ, ROCKETMQ])('$name', ({ start, keepsOrder, quietMs }) => {
  let broker, clients;

  // One backlog for each scenario, which each language then reads as a group of its own.
  beforeAll(async () => {
    broker = await start();
    clients = await startAllGrpcClients(broker.namespace);
    const sendTo = async (topic, keys, steps) => {
      const { send } = await clients.Java.producer({ endpoints: broker.endpoints, topic });
      await sendSteps((message) => patiently(() => send(message)), keys, steps);
    };
    await sendTo('failing', ['declined', ...HEALTHY], range(STEPS));
    await sendTo('resized', HEALTHY, [0]);
    await broker.resize('resized', 2 * QUEUES);
    await sendTo('resized', HEALTHY, [1]);
  });
  afterAll(async () => {
    await clients?.kill();
    await broker?.close();
  });

  const consume = (language, topic, listener) =>
    clients[language].consume(
      'push',
      { endpoints: broker.endpoints, topic, group: `${topic}-${language}` },
      listener,
    );

  test.concurrent.for(LANGUAGES)('%s: a key that always fails', async (language, { expect, annotate }) => {
    const ledger = new Ledger();
    let [isFixed, failures] = [false, 0];
    await consume(language, 'failing', (message) => {
      if (message.body !== 'declined 0' || isFixed) return ledger.record(message);
      failures++;
      throw new Error('declined');
    });
    await expect.poll(() => failures, PATIENCE).toBeGreaterThan(0);
    await expect.poll(() => ledger.isSettled(HEALTHY, STEPS, quietMs), PATIENCE).toBe(true);
    const stopped = ledger.unfinished(HEALTHY, STEPS).length;
    isFixed = true;
    if (keepsOrder) await expect.poll(() => ledger.unfinished(['declined'], STEPS), PATIENCE).toEqual([]);

    const declined = ledger.stepsOf('declined');
    await annotate(
      `${stopped} of ${HEALTHY.length} healthy keys stopped. The failing key's steps: [${declined.join()}]`,
    );
    const seen = { stopped, declined, outOfOrder: ledger.outOfOrder() };
    if (keepsOrder) expect(seen).toEqual({ stopped: 0, declined: [0, 1], outOfOrder: [] });
    else expect(stopped + seen.outOfOrder.length).toBeGreaterThan(0);
  });

  test.concurrent.for(LANGUAGES)('%s: a resize under a backlog', async (language, { expect, annotate }) => {
    const ledger = new Ledger();
    await consume(language, 'resized', ledger.record);
    await expect.poll(() => ledger.isSettled(HEALTHY, STEPS, quietMs), PATIENCE).toBe(true);

    const outOfOrder = ledger.outOfOrder();
    await annotate(`${outOfOrder.length} of ${HEALTHY.length} keys out of order`);
    if (keepsOrder) expect([ledger.unfinished(HEALTHY, STEPS), outOfOrder]).toEqual([[], []]);
    else expect(outOfOrder.length).toBeGreaterThan(0);
  });
});
