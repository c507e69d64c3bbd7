// Nothing that was acknowledged is lost, and each key stays in order, while brokers and consumers die.
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, test, type TestContext } from 'vitest';
import { BrokerProcess } from '../../../support/broker-process.ts';
import { clientsOf } from '../../../support/clients.ts';
import { startNats } from '../../cluster/support/nats.ts';
import {
  type GrpcClients,
  LANGUAGES,
  startAllGrpcClients,
  startGrpcClients,
} from '../support/grpc-clients.ts';
import { keysOf, Ledger, range, sendSteps } from './steps.ts';

const KEYS = keysOf(8);
const BACKLOG_STEPS = 3;
/** A lease lasts 30 s, and a reply that may have been lost waits as long. */
const PATIENCE = { timeout: 150_000 };

let drivers, steady;
beforeAll(async () => {
  [drivers, steady] = await Promise.all([startAllGrpcClients(), BrokerProcess.start()]);
});
afterAll(async () => {
  await drivers?.kill();
  await steady?.close();
});

/** Sends to a topic until it is stopped, and reads it with both kinds of consumer. */
async function startLoad(clients: GrpcClients, endpoints: string, signal: AbortSignal) {
  const topic = clients.language;
  const ledgers = { push: new Ledger(), simple: new Ledger() };
  for (const [kind, { record }] of Object.entries(ledgers)) {
    // A simple consumer polls the shards in turn, and must not wait long at an empty one.
    const subscription = { endpoints, topic, group: `${topic}-${kind}`, awaitMs: 1000 };
    // It dawdles, so that a fault finds messages that are handled and not yet acknowledged.
    await clients.consume(kind, subscription, (message) => sleep(100, record(message)));
  }
  const producer = await clients.producer({ endpoints, topic });
  // As an application must, to keep its order: a step is repeated until it is acknowledged.
  const insist = (message) =>
    producer.send(message).catch(() => sleep(500, message, { signal }).then(insist));
  const lacking = (count: number) =>
    Object.entries(ledgers).flatMap(([kind, ledger]) =>
      ledger.unfinished(KEYS, count).map((key) => `${topic} ${kind} ${key}`),
    );

  let [sent, isSending] = [0, true];
  const sending = (async () => {
    for (; isSending; await sleep(50, undefined, { signal }))
      if (lacking(sent - BACKLOG_STEPS).length === 0)
        await sendSteps(insist, KEYS, [sent]).then(() => sent++);
  })();
  sending.catch(() => {});
  return {
    sent: () => sent,
    lacking,
    outOfOrder: () => Object.values(ledgers).flatMap((ledger) => ledger.outOfOrder()),
    stop: () => ((isSending = false), sending),
  };
}

/** Each language has a load of its own, from before `fault` until well after it. */
async function underLoad({ expect, onTestFinished }: TestContext, brokers: BrokerProcess[], fault) {
  const addresses = brokers.map(({ address }) => address);
  const { admin } = clientsOf(addresses.join(';'), onTestFinished);
  const end = new AbortController();
  setMaxListeners(0, end.signal);
  onTestFinished(() => end.abort());
  const loads = await Promise.all(
    LANGUAGES.map(async (language) => {
      await admin.createTopic(language);
      // Node's client takes only one address.
      return startLoad(
        drivers[language],
        language === 'Node' ? addresses.at(-1)! : addresses.join(';'),
        end.signal,
      );
    }),
  );
  const finishAllAnd = async (moreSteps: number) => {
    const goals = loads.map(({ sent }) => sent() + moreSteps);
    await expect
      .poll(() => loads.flatMap(({ lacking }, index) => lacking(goals[index])), PATIENCE)
      .toEqual([]);
  };

  await finishAllAnd(3);
  await fault(admin);
  await finishAllAnd(3);
  await Promise.all(loads.map(({ stop }) => stop()));
  await finishAllAnd(0);
  expect(loads.flatMap(({ outOfOrder }) => outOfOrder())).toEqual([]);
  return admin;
}

test.concurrent('the broker is killed, and starts again', async (context) => {
  const broker = await BrokerProcess.start();
  context.onTestFinished(() => broker.close());
  await underLoad(context, [broker], () => broker.restart());
});

test.concurrent('on two shards, the leader of one is killed and stays away', async (context) => {
  const nats = await startNats(1);
  context.onTestFinished(() => nats.close());
  const cluster = ['--nats', nats.urls, '--nats-monitor', nats.monitors, '--nats-replicas', '1'];
  const brokers: BrokerProcess[] = [];
  for (const shard of ['a', 'a', 'b']) {
    const broker = await BrokerProcess.start([...cluster, '--shard', shard]);
    context.onTestFinished(() => broker.close());
    brokers.push(broker);
  }

  const admin = await underLoad(context, brokers, async (admin) => {
    context.expect((await admin.clusterStatus())[0].leader).toBe(brokers[0].address);
    await brokers[0].kill();
  });
  for (const topic of LANGUAGES) {
    const { queues } = await admin.describeTopic(topic);
    const used = queues.filter(({ maxOffset }) => maxOffset > 0).map(({ brokerName }) => brokerName);
    context.expect(new Set(used)).toEqual(new Set(['a', 'b']));
  }
});

const MISHAPS = LANGUAGES.flatMap((language) => ['killed', 'frozen'].map((fate) => ({ language, fate })));

test.concurrent.for(MISHAPS)(
  '$language: another member goes on with the keys of a push consumer that is $fate',
  async ({ language, fate }, { expect, onTestFinished }) => {
    const topic = `${fate}-${language}`;
    const subscription = { endpoints: steady.address, topic, group: topic };
    const { admin, producer, progress } = clientsOf(steady.address, onTestFinished);
    await admin.createTopic(topic);
    const send = (message) => producer.send({ topic, ...message });
    await sendSteps(send, KEYS, range(5));

    const victim = await startGrpcClients(language);
    onTestFinished(() => victim.kill());
    const ledger = new Ledger();
    const stale: string[] = [];
    let [state, thaw] = ['well', () => {}];
    const thawed = new Promise<void>((resolve) => (thaw = resolve));
    await victim.consume('push', subscription, async (message) => {
      const step = Number(message.body.split(' ')[1]);
      if (state === 'thawed' && step < 5) return void stale.push(message.body);
      if (state === 'well' && step === 2) {
        state = fate;
        victim.signal(fate === 'killed' ? 'SIGKILL' : 'SIGSTOP');
      }
      await (state === fate ? thawed : ledger.record(message));
    });
    await expect.poll(() => state).toBe(fate);

    const heir = await drivers[language].consume('push', subscription, ledger.record);
    await expect.poll(() => ledger.unfinished(KEYS, 5), PATIENCE).toEqual([]);
    if (fate === 'frozen') {
      // Nothing tells it what it has lost. It may finish those messages, and its late answers must settle no other.
      await heir.close();
      await sendSteps(send, KEYS, [5, 6]);
      state = 'thawed';
      thaw();
      victim.signal('SIGCONT');
      await expect.poll(() => ledger.unfinished(KEYS, 7), PATIENCE).toEqual([]);
      expect(stale.length).toBeLessThanOrEqual(KEYS.length);
    }
    await expect.poll(async () => (await progress(topic)).lag).toBe(0);
    expect(ledger.outOfOrder()).toEqual([]);
  },
);
