// A limit refuses whoever goes past it, and nobody else.
import { expect, onTestFinished, test } from 'vitest';
import { SHARD_LIMITS } from '../../../src/core/limits.ts';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { isReceipt, rig, TOPIC } from '../../client/producer/rig.ts';
import { numbered, outcome, storedByKey, testProducer } from '../../client/producer/stored.ts';
import { leadingState } from '../../core/rig.ts';
import { rawClient } from '../../support/raw-client.ts';
import { failOn, group, stage, topic } from '../../support/stage.ts';

const HOUR_MS = 3_600_000;

/** The brokers of these tests run in this process. */
function lowerLimits(limits: Partial<Record<keyof typeof SHARD_LIMITS, number>>) {
  const before = { ...SHARD_LIMITS };
  Object.assign(SHARD_LIMITS, limits);
  onTestFinished(() => void Object.assign(SHARD_LIMITS, before));
}

test('after 100,000 producers have sent once and vanished, a new one is let in, after a restart too', () => {
  const first = leadingState();
  for (let count = 0; count < 100_000; count++) {
    const batch = { topic, producerId: `p${count}`, epoch: 2, sequence: 1, confirmed: 0, queueCount: 1 };
    first.producers.open(batch.producerId, batch.epoch);
    first.producers.recordStored(batch, Buffer.alloc(18));
  }
  for (const { producers } of [leadingState(first.snapshot()), first]) {
    expect(producers.open('new', 2).sequence).toBe(0);
    expect(new Set([...producers.snapshot()].map(({ id }) => id)).size).toBe(100_000);
    expect(producers.open('p1', 3).sequence).toBe(1);
  }
});

test('an idle producer that had to give way carries on, in order', async () => {
  lowerLimits({ producers: 1 });
  const { proxy, send, bodies } = await rig();
  await send('A', 'A1');
  await testProducer(proxy.address).send({ topic: TOPIC, key: 'B', body: 'B1' });

  expect(await Promise.all([send('A', 'A2'), send('A', 'A3')])).toEqual(['stored', 'stored']);
  expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A3'], B: ['B1'] });
});

test.each([0, 1])(
  'a batch in doubt is not stored again once its session is gone, after %i before',
  async (count) => {
    lowerLimits({ producers: 1 });
    const { proxy, admin, send, bodies } = await rig();
    await admin('createTopic', { topic: TOPIC });
    const before = numbered('before', count);
    for (const body of before) await send('A', body);
    const lost = proxy.next(isReceipt, 'swallow');
    const inDoubt = send('A', 'in doubt');
    await lost;
    await admin('openProducer', { producerId: 'another', epoch: 2 });
    // The news that it was forgotten is lost too.
    void proxy.next(({ from, frame }) => from === 'broker' && frame.body.includes('"sequence"'), 'cut');
    proxy.cut();

    expect([await inDoubt, await send('A', 'after')]).toEqual(['OUTCOME_UNKNOWN', 'stored']);
    expect(await bodies()).toEqual({ A: [...before, 'in doubt', 'after'] });
  },
);

test('at the limit of delayed messages, one more fails only its own key', async () => {
  lowerLimits({ 'delayed messages': 1 });
  const { nameServer, producer } = await stage();
  const send = (key: string, delayMs = 0) => outcome(producer.send({ topic, key, body: key, delayMs }));
  await send('first', HOUR_MS);

  const keys = numbered('plain', 100);
  const before = [...keys.slice(0, 50), 'late'].map((key) => send(key));
  const refused = [send('late', HOUR_MS), send('late')];
  const after = keys.slice(50).map((key) => send(key));
  expect(await Promise.all(refused)).toEqual(['LIMIT_EXCEEDED', 'EARLIER_SEND_FAILED']);
  expect(new Set(await Promise.all([...before, ...after]))).toEqual(new Set(['stored']));
  expect(await storedByKey(nameServer, topic)).toEqual(
    Object.fromEntries([...keys, 'late'].map((key) => [key, [key]])),
  );
});

test('at the limit of delayed messages, a stock consumer can still have a message retried', async () => {
  lowerLimits({ 'delayed messages': 1 });
  const { nameServer, send } = await stage();
  await send(['A1'], { delayMs: HOUR_MS });
  const [{ position: offset }] = await send(['B1']);
  const answer = await rawClient(nameServer).ask(RequestCode.sendBack, { group, offset });
  expect(answer.code).toBe(ResponseCode.success);
});

test('at the limits of topics, queues and subscriptions, a group still gets its dead letters', async () => {
  lowerLimits({ topics: 1, queues: 4, subscriptions: 1 });
  const { admin, send, consume, expectDone } = await stage();
  await consume('one', { retry: { maxAttempts: 1, onExhausted: 'dead-letter' } }, failOn('A1'));
  await send(['A1', 'A2']);

  await expect.poll(async () => (await admin.listDeadLetters({ group })).total).toBe(1);
  await expectDone(['A2']);
  await expect(admin.createTopic('another')).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
});

/** A stock client in these groups. Its heartbeat gives `'admitted'`, or the code of the error. */
function stockClient(nameServer: string, clientID: string, groups = [group]) {
  const { ask } = rawClient(nameServer);
  const consumerDataSet = groups.map((groupName) => ({
    groupName,
    consumeType: 'CONSUME_PASSIVELY',
    messageModel: 'CLUSTERING',
    subscriptionDataSet: [{ topic, subString: '*' }],
  }));
  const heartbeat = async () =>
    (await ask(RequestCode.heartbeat, {}, { clientID, consumerDataSet })).fields.errorCode ?? 'admitted';
  return { ask, heartbeat };
}

test('at the limit of members, a newcomer is refused and the heartbeats of the others are not', async () => {
  lowerLimits({ 'members of a group': 2 });
  const { nameServer } = await stage();
  const [a, b, c] = ['a', 'b', 'c'].map((id) => stockClient(nameServer, id));
  const answers = [];
  for (const { heartbeat } of [a, b, c, a, b]) answers.push(await heartbeat());
  expect(answers).toEqual(['admitted', 'admitted', 'LIMIT_EXCEEDED', 'admitted', 'admitted']);
});

test('a group that is one too many does not keep a stock client out of its other groups', async () => {
  lowerLimits({ groups: 1 });
  const { nameServer, consume } = await stage();
  await (await consume('one')).close();
  const { ask, heartbeat } = stockClient(nameServer, 'java', ['another', group]);

  expect(await heartbeat()).toBe('LIMIT_EXCEEDED');
  expect(String((await ask(RequestCode.members, { consumerGroup: group })).body)).toContain('"java"');
});
