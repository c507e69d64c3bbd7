// Races of a stock client's requests, played one by one. test/system/interop has the real clients.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { decodeRecords } from '../../../../src/protocol/message/record-list.ts';
import { PullFlag, RECALL_CODE, RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { FrameFlag } from '../../../../src/protocol/remoting/frame.ts';
import { rawClient } from '../../../support/raw-client.ts';
import { group, stage, topic } from '../../../support/stage.ts';

const queue = { consumerGroup: group, topic, queueId: 0 };

/** One queue, whose stock clients all pass for Java 4.9.8. A body's first letter is its tag. */
async function stockStage(topicOptions = {}) {
  const staged = await stage({ queues: 1, ...topicOptions }, { resizeSettleMs: 1 });
  const recalls = [];
  staged.proxy.intercept(({ frame, from }) => {
    if (frame.code === RECALL_CODE && frame.flag & FrameFlag.oneway) recalls.push(frame.fields.topic);
    return from === 'client' && frame.fields.asJava ? { ...frame, language: 'JAVA' } : 'pass';
  });
  const connect = (clientID = 'one') => {
    const client = rawClient(staged.nameServer);
    const ask = (code, fields, body?) => client.ask(code, { ...fields, asJava: 1 }, body);
    return {
      ask,
      heartbeat: (subString = '*', subVersion = 1, consumer = {}) => {
        const subscriptionDataSet = [{ topic, subString, subVersion }];
        const consumerDataSet = [{ groupName: group, subscriptionDataSet, ...consumer }];
        return ask(RequestCode.heartbeat, {}, { clientID, consumerDataSet });
      },
      commit: (commitOffset) => ask(RequestCode.commitOffset, { ...queue, commitOffset }),
      pull: async (queueOffset, more = {}) => {
        const { code, fields, body } = await ask(RequestCode.pull, { ...queue, queueOffset, ...more });
        const bodies = decodeRecords(body).map((record) => String(record.body));
        return { code, next: Number(fields.nextBeginOffset), bodies };
      },
    };
  };
  return {
    ...staged,
    recalls,
    connect,
    send: (bodies) => Promise.all(bodies.map((body) => staged.producer.send({ topic, body, tag: body[0] }))),
    committed: async () => (await staged.progress()).queues[0].committed,
  };
}

test("a former holder's late commit does not undo a reset that another member has picked up", async () => {
  const { admin, connect, send, committed, recalls } = await stockStage();
  await send(['A1', 'A2', 'A3']);
  const [former, next] = [connect('former'), connect('next')];
  await former.heartbeat();
  await former.pull(0);
  await admin.resetGroup({ group, topic, to: 'first' });
  await next.heartbeat();
  await next.ask(RequestCode.readOffset, queue);

  expect(await former.commit(3)).toMatchObject({ fields: { errorCode: 'GROUP_RESET' } });
  expect(await committed()).toBe(0);
  expect(recalls).toEqual([topic]);
});

test('a consumer that starts after a reset is not recalled', async () => {
  const { admin, connect, send, recalls } = await stockStage();
  await send(['A1']);
  await admin.resetGroup({ group, topic, to: 'first' });
  const client = connect();
  await client.heartbeat();
  const mqSet = [{ topic, brokerName: (await admin.describeTopic(topic)).queues[0].brokerName, queueId: 0 }];
  await client.ask(RequestCode.lock, {}, { consumerGroup: group, clientId: 'one', mqSet });
  await client.ask(RequestCode.readOffset, queue);

  expect(await client.pull(0)).toMatchObject({ bodies: ['A1'] });
  expect(recalls).toEqual([]);
});

test('after a reset, a pull consumer commits only what it has pulled since, and may then go back again', async () => {
  const { admin, connect, send, committed } = await stockStage();
  const named = { sysFlag: PullFlag.hasSubscription, subscription: '*', maxMsgNums: 1 };
  await send(['A1', 'A2', 'A3']);
  const client = connect();
  await client.commit(3);
  await admin.resetGroup({ group, topic, to: 'first' });

  expect(await client.pull(3, named)).toMatchObject({ code: ResponseCode.offsetMoved, next: 0 });
  expect(await client.pull(0, named)).toMatchObject({ bodies: ['A1'] });
  await client.commit(3);
  expect(await committed()).toBe(0);
  await client.commit(1);
  expect(await committed()).toBe(1);
  await client.commit(0);
  expect(await committed()).toBe(0);
});

test('a pull that is ahead of its heartbeat passes nothing, and one that is behind it gets nothing', async () => {
  const { connect, send } = await stockStage();
  await send(['A1', 'B1', 'A2']);
  const client = connect();
  await client.heartbeat('A', 1);
  expect(await client.pull(0, { subVersion: 2 })).toMatchObject({ bodies: ['A1'], next: 1 });

  await client.heartbeat('A || B', 2);
  expect(await client.pull(1, { subVersion: 1 })).toMatchObject({ bodies: [], next: 1 });
  expect(await client.pull(1, { subVersion: 2 })).toMatchObject({ bodies: ['B1', 'A2'] });
});

test('after a restart, a member that has not said who it is gets nothing that it might drop', async () => {
  const { connect, send, restartBroker } = await stockStage();
  await connect('old').heartbeat('A');
  await connect('new').heartbeat('A || B');
  await send(['A1', 'B1', 'A2']);
  await restartBroker();

  const [old, fresh] = [connect('old'), connect('new')];
  expect(await old.pull(0)).toMatchObject({ bodies: ['A1'], next: 1 });
  await old.heartbeat('A');
  expect(await old.pull(1)).toMatchObject({ bodies: [], next: 1 });
  await fresh.heartbeat('A || B');
  expect(await fresh.pull(1)).toMatchObject({ bodies: ['B1', 'A2'] });
});

test('a broadcasting consumer stops an automatic split, and a resize just after a restart', async () => {
  const autoSplit = { maxQueues: 2, lag: 1, forMs: 1 };
  const { admin, connect, send, consume, gate, restartBroker } = await stockStage({ autoSplit });
  await connect().heartbeat('*', 1, { groupName: 'audit', messageModel: 'BROADCASTING' });
  const { opened } = gate();
  await consume('slow', { ordering: 'queue' }, () => opened);
  await send(['A1', 'A2', 'A3']);
  // Splits are considered twice a second.
  await sleep(1300);
  expect((await admin.describeTopic(topic)).queues).toHaveLength(1);

  await restartBroker();
  await expect(admin.resizeTopic(topic, 2)).rejects.toMatchObject({ code: 'CONFLICT' });
});
