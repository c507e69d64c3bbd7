// SIGKILL between a half message and its decision, with a real broker process and the real Java client.
import { describe, test, type TestContext } from 'vitest';
import { temporaryFolder } from '../../support/broker.ts';
import { BrokerProcess } from '../../support/broker-process.ts';
import { clientsOf } from '../../support/clients.ts';
import { CLIENT_VERSIONS, type ClientVersion } from './support/maven.ts';
import { bodiesFor, QUICK_CHECKS, record, startTransactor } from './support/transactor.ts';

const topic = 'payments';

async function startStage(version: ClientVersion, { expect, onTestFinished }: TestContext) {
  const broker = await BrokerProcess.start(QUICK_CHECKS);
  onTestFinished(() => broker.close());
  const ledgerDir = await temporaryFolder(onTestFinished);
  const { admin, producer, consume } = clientsOf(broker.address, onTestFinished);
  await admin.createTopic(topic, { queues: 1 });
  const countOpen = async () => (await admin.listTransactions({ topic })).total;
  return {
    broker,
    ledgerDir,
    countOpen,
    startProducer: () => startTransactor({ version, nameServer: broker.address, topic, ledgerDir }),
    /** What a new group gets once all is decided, and the broker has been killed once more. */
    async delivered() {
      await expect.poll(countOpen).toBe(0);
      await broker.restart();
      expect(await countOpen()).toBe(0);
      await producer.send({ topic, body: 'last' });
      const { bodies } = await consume({ group: 'billing', topic });
      await expect.poll(() => bodies).toContain('last');
      return bodies.slice(0, -1).sort();
    },
  };
}

describe.for(CLIENT_VERSIONS)('Java %s', { concurrent: true }, (version) => {
  test('with the broker killed, what is committed arrives once, and nothing else does', async (context) => {
    const { broker, ledgerDir, countOpen, startProducer, delivered } = await startStage(version, context);
    await using producer = await startProducer();
    await producer.begin(bodiesFor('as it dies', 'while it is down', 'once it is back'));

    await producer.end(bodiesFor('as it dies'));
    await broker.kill();
    await producer.end(bodiesFor('while it is down'));
    await broker.restart();
    context.expect(await countOpen()).toBeGreaterThanOrEqual(4);
    await record(ledgerDir, bodiesFor('as it dies', 'while it is down'));
    await context.expect.poll(countOpen).toBe(2);
    // These are in no ledger, so only the producer's own decisions can end them.
    await producer.end(bodiesFor('once it is back'));

    context
      .expect(await delivered())
      .toEqual(['commit as it dies', 'commit once it is back', 'commit while it is down']);
  });

  test('with the producer killed, its successor decides, even if the broker is killed too', async (context) => {
    const { broker, ledgerDir, countOpen, startProducer, delivered } = await startStage(version, context);
    await using killed = await startProducer();
    await killed.begin(bodiesFor('as it dies', 'by its successor', 'after a restart'));

    await killed.end(bodiesFor('as it dies'));
    await killed.kill();
    await record(ledgerDir, bodiesFor('as it dies', 'by its successor'));
    context.expect(await countOpen()).toBeGreaterThanOrEqual(4);
    await using _successor = await startProducer();
    await context.expect.poll(countOpen).toBe(2);
    await broker.restart();
    await record(ledgerDir, bodiesFor('after a restart'));

    context
      .expect(await delivered())
      .toEqual(['commit after a restart', 'commit as it dies', 'commit by its successor']);
  });
});
