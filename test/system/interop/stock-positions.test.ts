// Where the broker has put a group, its stock consumers go, whatever they have cached or were about to commit.
import { cp, rm } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { requestOf, testProxy } from '../../support/proxy.ts';
import { runGoScenario } from './support/go.ts';
import { bodiesOf, type JavaStage, numbered, startJavaStage, topicOn } from './support/java-stage.ts';
import { CLIENT_VERSIONS } from './support/maven.ts';

/** Several rounds of commits, so that one from before a move has had its chance to undo it. */
const COMMIT_MS = 300;
const settle = () => sleep(5 * COMMIT_MS);

describe.for(CLIENT_VERSIONS)('Java %s', { concurrent: true }, (version) => {
  let stage: JavaStage;
  const cleanUps: (() => Promise<void>)[] = [];
  beforeAll(async () => {
    stage = await startJavaStage(version, (cleanUp) => cleanUps.unshift(cleanUp));
  });
  afterAll(async () => {
    for (const cleanUp of cleanUps) await cleanUp();
  });

  // With more than 1,000 cached it stops pulling. With fewer it has pulled up to the end, where the reset puts it.
  test.for([1500, 5])(
    'a reset to the end gets past a failing message with %i behind it',
    async (behind, context) => {
      const { expect } = context;
      const { place, send, committed } = await topicOn(stage, context);
      await send(['bad', ...numbered('m', 0, behind)]);
      const consumer = await stage.java.orderlyConsumer({ ...place, failOn: 'bad' });
      await expect.poll(() => consumer.failed.length).toBeGreaterThan(1);

      await stage.admin.resetGroup({ ...place, to: 'last' });
      await send(['new']);

      await expect.poll(() => bodiesOf(consumer)).toEqual(['new']);
      const attempts = consumer.failed.length;
      await expect.poll(committed).toEqual([behind + 2]);
      await settle();
      expect(consumer.failed).toHaveLength(attempts);
    },
  );

  test('of two resets in a row, the second holds', async (context) => {
    const { expect } = context;
    const { place, send, committed } = await topicOn(stage, context);
    const bodies = numbered('m', 0, 10);
    await send(bodies);
    const consumer = await stage.java.orderlyConsumer({ ...place, commitMs: COMMIT_MS });
    await expect.poll(committed).toEqual([10]);

    await stage.admin.resetGroup({ ...place, to: 'last' });
    await settle();
    await stage.admin.resetGroup({ ...place, to: 'first' });

    await expect.poll(() => bodiesOf(consumer)).toEqual([...bodies, ...bodies]);
  });

  test('a skip passes the one message that a running consumer fails', async (context) => {
    const { expect } = context;
    const { place, send, progress } = await topicOn(stage, context);
    const behind = numbered('m', 0, 1500);
    await send(['first', 'bad', ...behind]);
    const consumer = await stage.java.orderlyConsumer({ ...place, failOn: 'bad', commitMs: COMMIT_MS });
    await expect.poll(async () => (await progress()).queues[0].committed).toBe(1);

    const [{ topic, brokerName, queueId }] = (await progress()).queues;
    const lane = { ...place, queue: { topic, brokerName, queueId } };
    const { head } = await stage.admin.explainKey(lane);
    expect(head?.preview).toBe('bad');
    await stage.admin.skipKey({ ...lane, position: head!.position });

    await expect.poll(() => bodiesOf(consumer)).toEqual(['first', ...behind]);
    await expect.poll(progress).toMatchObject({ skipped: 1, lag: 0 });
  });

  test.for(['orderlyConsumer', 'litePullConsumer', 'pullConsumer', 'broadcaster'])(
    'a %s gets all of a topic that is made again under it',
    async (kind, context) => {
      const { expect } = context;
      const { place, send } = await topicOn(stage, context);
      const [old, fresh] = [numbered('old', 0, 10), numbered('new', 0, 25)];
      await send(old);
      const consumer = await (kind === 'broadcaster'
        ? stage.java.orderlyConsumer({ ...place, broadcasting: true })
        : stage.java[kind](place));
      await expect.poll(() => bodiesOf(consumer)).toEqual(old);

      // Its pull is refused, and by the next one the new topic is already longer than the old one was.
      await stage.admin.deleteTopic(place.topic);
      await sleep(100);
      await stage.admin.createTopic(place.topic, { queues: 1 });
      await send(fresh);

      await expect.poll(() => bodiesOf(consumer)).toEqual([...old, ...fresh]);
    },
  );
});

describe.concurrent('Java 4.9.8, when the broker restarts', () => {
  test('a reset reaches a consumer that was away for it', async (context) => {
    const { expect } = context;
    const stage = await startJavaStage('4.9.8', context.onTestFinished);
    const { place, send } = await topicOn(stage, context);
    await send(['bad', ...numbered('m', 0, 1500)]);
    const consumer = await stage.java.orderlyConsumer({ ...place, failOn: 'bad' });
    await expect.poll(() => consumer.failed.length).toBeGreaterThan(1);

    stage.java.signal('SIGSTOP');
    await stage.broker.restart();
    await stage.admin.resetGroup({ ...place, to: 'last' });
    await stage.broker.restart();
    stage.java.signal('SIGCONT');
    await send(['new']);

    await expect.poll(() => bodiesOf(consumer)).toEqual(['new']);
  });

  test('a consumer that outlives a rollback misses nothing, though the queue has grown past it', async (context) => {
    const { expect } = context;
    const stage = await startJavaStage('4.9.8', context.onTestFinished);
    const { place, send, committed } = await topicOn(stage, context);
    const [kept, lost, fresh] = [numbered('kept', 0, 5), numbered('lost', 0, 10), numbered('new', 0, 25)];
    const { dataDir } = stage.broker;
    const backup = await temporaryFolder(context.onTestFinished);
    await send(kept);
    const consumer = await stage.java.orderlyConsumer({ ...place, commitMs: COMMIT_MS });
    await expect.poll(committed).toEqual([5]);
    await cp(dataDir, backup, { recursive: true });
    await send(lost);
    await expect.poll(committed).toEqual([15]);

    stage.java.signal('SIGSTOP');
    await stage.broker.close();
    await rm(dataDir, { recursive: true });
    await cp(backup, dataDir, { recursive: true });
    await stage.broker.restart();
    await send(fresh);
    stage.java.signal('SIGCONT');

    await expect.poll(() => bodiesOf(consumer)).toEqual([...kept, ...lost, ...fresh]);
  });

  test('a topic that was made again meanwhile is read from its beginning', async (context) => {
    const { expect } = context;
    const stage = await startJavaStage('4.9.8', context.onTestFinished);
    const { place, send, committed } = await topicOn(stage, context);
    const [old, fresh] = [numbered('old', 0, 10), numbered('new', 0, 25)];
    await send(old);
    const consumer = await stage.java.orderlyConsumer({ ...place, commitMs: COMMIT_MS, routePollMs: 2000 });
    await expect.poll(committed).toEqual([10]);

    stage.java.signal('SIGSTOP');
    await stage.admin.deleteTopic(place.topic);
    await stage.broker.restart();
    await stage.admin.createTopic(place.topic, { queues: 1 });
    await send(fresh);
    stage.java.signal('SIGCONT');

    await expect.poll(() => bodiesOf(consumer)).toEqual([...old, ...fresh]);
  });

  test("a lite pull consumer's last commit does not undo a reset", async (context) => {
    const { expect } = context;
    const stage = await startJavaStage('4.9.8', context.onTestFinished);
    const { place, send, committed } = await topicOn(stage, context);
    const old = numbered('old', 0, 10);
    await send(old);
    const consumer = await stage.java.litePullConsumer({ ...place, commitMs: COMMIT_MS });
    await expect.poll(() => bodiesOf(consumer)).toEqual(old);
    await expect.poll(committed).toEqual([10]);

    stage.java.signal('SIGSTOP');
    await stage.broker.restart();
    await send(numbered('passed', 0, 10));
    await stage.admin.resetGroup({ ...place, to: 'last' });
    stage.java.signal('SIGCONT');
    await sleep(3000);
    expect(await committed()).toEqual([20]);
    await stage.broker.restart();
    await sleep(3000);
    expect(await committed()).toEqual([20]);

    await send(['new']);
    await expect.poll(committed).toEqual([21]);
    expect(bodiesOf(consumer)).toEqual([...old, 'new']);
  });
});

// The first run builds the Go client.
test.concurrent(
  'Go: a reset to the end gets past a failing message',
  { timeout: 600_000 },
  async (context) => {
    const { expect, onTestFinished } = context;
    const { address } = await testBroker({}, onTestFinished);
    const { admin, producer } = clientsOf(address, onTestFinished);
    const topic = 'TestOperatedResetGetsPastAFailingMessage';
    const operate = async () => {
      const stored = async () => (await admin.describeTopic(topic)).queues[0].maxOffset;
      await expect.poll(stored, { timeout: 500_000 }).toBe(3);
      await admin.resetGroup({ group: `${topic}-group`, topic, to: 'last' });
      await producer.send({ topic, body: 'new' });
    };
    const [report] = await Promise.all([runGoScenario(topic, address, address), operate()]);
    expect(report).toContain(`--- PASS: ${topic}`);
  },
);

describe('Java 4.9.8 goes on from its commit', () => {
  /** A group that has committed 200 messages and has five more waiting, behind a proxy. */
  async function stageWithCommit(context) {
    const proxy = await testProxy();
    const stage = await startJavaStage('4.9.8', context.onTestFinished, { advertise: proxy.address });
    proxy.target = stage.broker.address;
    const { place, send } = await topicOn(stage, context);
    await send(numbered('old', 0, 200));
    await stage.java.pullAll(place);
    const waiting = numbered('new', 0, 5);
    await send(waiting);
    const isQuery = (passage) =>
      requestOf(RequestCode.readOffset)(passage) && passage.frame.fields.topic === place.topic;
    return { ...stage, proxy, place, waiting, isQuery };
  }

  test('when the broker restarts between its lock and its first pull', async (context) => {
    const { broker, java, proxy, place, waiting, isQuery } = await stageWithCommit(context);
    // It asks when it takes the queue, and again before it pulls.
    let queries = 0;
    const restarted = proxy
      .next((passage) => isQuery(passage) && ++queries === 2, 'cut')
      .then(() => broker.restart());
    const consumer = await java.orderlyConsumer(place);
    await restarted;

    await context.expect.poll(() => consumer.handled.length).toBeGreaterThanOrEqual(waiting.length);
    context.expect(bodiesOf(consumer)).toEqual(waiting);
  });

  test('when the broker refuses its offset query', async (context) => {
    const { java, proxy, place, waiting, isQuery } = await stageWithCommit(context);
    let queries = 0;
    proxy.intercept((passage) =>
      isQuery(passage) && ++queries === 2
        ? { ...passage.frame, fields: { ...passage.frame.fields, queueId: '99' } }
        : 'pass',
    );
    const consumer = await java.orderlyConsumer({ ...place, from: 'CONSUME_FROM_LAST_OFFSET' });

    await context.expect.poll(() => bodiesOf(consumer), { timeout: 30_000 }).toEqual(waiting);
    context.expect(queries).toBeGreaterThanOrEqual(2);
  });
});
