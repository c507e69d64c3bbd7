// A stock consumer gives up on a message by sending it again, with its retries used up.
import { expect, test } from 'vitest';
import { originOf } from '../../../../src/model/origin.ts';
import { encodeProperties } from '../../../../src/protocol/message/properties.ts';
import { encodeStockBatch } from '../../../../src/protocol/message/stock-batch.ts';
import { PullFlag, RequestCode } from '../../../../src/protocol/remoting/codes.ts';
import { stored } from '../../../client/producer/stored.ts';
import { rawClient } from '../../../support/raw-client.ts';
import { stage } from '../../../support/stage.ts';

const [topic, group] = ['staging%orders', 'staging%billing'];

/** One `Message` of an application, sent with these bodies to these queues. */
async function sentSeveralTimes(sends: [queueId: number, body: string][]) {
  const { nameServer, admin } = await stage();
  await admin.createTopic(topic, { queues: 4 });
  const { ask } = rawClient(nameServer);
  const id = { UNIQ_KEY: 'same' };
  for (const [queueId, body] of sends)
    await ask(RequestCode.send, { topic, queueId, properties: encodeProperties(id) }, Buffer.from(body));
  const properties = encodeProperties({ ...id, RETRY_TOPIC: 'orders' });
  const fields = { topic: `%RETRY%${group}`, properties, reconsumeTimes: 1, maxReconsumeTimes: 1 };
  const pull = { consumerGroup: group, topic, queueId: 0, queueOffset: 0, sysFlag: PullFlag.hasSubscription };
  return {
    nameServer,
    admin,
    subscribe: () => ask(RequestCode.pull, pull),
    commit: (commitOffset: number) =>
      ask(RequestCode.commitOffset, { consumerGroup: group, topic, queueId: 0, commitOffset }),
    giveUp: (body: string, named?) =>
      ask(
        RequestCode.send,
        { ...fields, properties: named ? encodeProperties(named) : properties },
        Buffer.from(body),
      ),
    queues: async () =>
      (await stored(nameServer, topic, group)).map(({ queueId, text }) => `${queueId} ${text}`),
  };
}

test('messages that share an id are told apart, and each keeps its queue and its origin', async () => {
  const { nameServer, admin, subscribe, giveUp, queues } = await sentSeveralTimes([
    [1, 'created'],
    [2, 'paid'],
    [3, 'paid'],
  ]);
  const [, ...paid] = await stored(nameServer, topic);
  await subscribe();
  await giveUp('paid');
  await giveUp('paid');

  const origins = paid.map(({ position, storedAtMs }) => ({ position, storedAtMs }));
  expect((await stored(nameServer, `%DLQ%${group}`)).map(originOf)).toEqual(origins);
  await admin.redriveDeadLetters({ group });
  expect(await queues()).toEqual(['1 created', '2 paid', '2 paid', '3 paid', '3 paid']);
});

test('a message that a stock consumer gave up on and committed is dead, and one that it sought past is unknown', async () => {
  const { nameServer, admin, subscribe, commit, giveUp } = await sentSeveralTimes([
    [0, 'created'],
    [0, 'paid'],
  ]);
  await commit(0);
  await subscribe();
  await giveUp('paid');
  await rawClient(nameServer).ask(
    RequestCode.send,
    { topic, queueId: 0, properties: encodeProperties({ UNIQ_KEY: 'same' }) },
    Buffer.from('shipped'),
  );
  await commit(3);
  const messages = await admin.findMessages({ topic, id: 'same' });
  expect(await admin.explainMessages({ group, topic, messages })).toEqual([
    'handled',
    'deadLettered',
    'unknown',
  ]);
});

test.for([
  ['has no id', 'created', { RETRY_TOPIC: 'orders' }],
  ['names no topic', 'created', { UNIQ_KEY: 'same' }],
  ['has the body of none', 'changed', undefined],
  ['has the body of two', 'paid', undefined],
] as const)('a letter that %s leaves unknown all that its consumer had', async ([, body, properties]) => {
  const { admin, subscribe, commit, giveUp } = await sentSeveralTimes(
    ['before', 'created', 'paid', 'paid'].map((text) => [0, text]),
  );
  await commit(0);
  await subscribe();
  await commit(1);
  await giveUp(body, properties);
  await commit(4);
  const messages = await admin.findMessages({ topic, id: 'same' });
  expect(await admin.explainMessages({ group, topic, messages })).toEqual([
    'handled',
    'unknown',
    'unknown',
    'unknown',
  ]);
});

test('a dead letter that does not name its queue is traced when it is redriven', async () => {
  const { nameServer, admin, giveUp, queues } = await sentSeveralTimes([[2, 'paid']]);
  await giveUp('paid');
  const [letter] = await stored(nameServer, `%DLQ%${group}`);
  expect(letter.properties).not.toHaveProperty('__DLQ_QUEUE_ID');

  await admin.redriveDeadLetters({ group });
  expect(await queues()).toEqual(['2 paid', '2 paid']);
});

test('a dead letter of a deleted topic does not go to one of that name without the namespace', async () => {
  const { nameServer, admin, giveUp } = await sentSeveralTimes([[2, 'paid']]);
  await giveUp('paid');
  await admin.deleteTopic(topic);

  expect(await admin.redriveDeadLetters({ group })).toEqual({ count: 0, left: 1 });
  expect(await stored(nameServer, 'orders', group)).toEqual([]);
});

test('properties that are not UTF-8 count as what a copy would make of them', async () => {
  const { nameServer } = await stage();
  const properties = Buffer.concat([Buffer.from('name\u0001'), Buffer.alloc(20_000, 0xff)]);
  const batch = encodeStockBatch([{ body: Buffer.from('paid'), properties, userFlag: 0 }]);
  const { fields } = await rawClient(nameServer).ask(RequestCode.sendBatch, { b: 'orders' }, batch);
  expect(fields.errorCode).toBe('MESSAGE_TOO_LARGE');
});
