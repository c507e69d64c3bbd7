import { expect, test } from 'vitest';
import { decodeRecords } from '../../../../src/protocol/message/record-list.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { rawClient } from '../../../support/raw-client.ts';
import { group, stage, topic } from '../../../support/stage.ts';

const [EU, BOTH] = ["region = 'eu'", "region IN ('eu', 'us')"];
const ACTIVE = { consumeType: 'CONSUME_ACTIVELY' };

/** Speaks as Java does, which leaves the text out of a push consumer's pulls. */
function stockConsumer(address, clientID, subString, { subVersion = 1, ...consumer } = {}) {
  const { ask } = rawClient(address, undefined, { language: 'JAVA' });
  const subscriptionData = { topic, subString, subVersion, expressionType: 'SQL92' };
  const pull = async (queueOffset, fields = {}) => {
    const place = { consumerGroup: group, topic, queueId: 0, queueOffset };
    const response = await ask(RequestCode.pull, {
      ...place,
      expressionType: 'SQL92',
      subVersion,
      ...fields,
    });
    const names = decodeRecords(response.body).map(({ body }) => body.toString());
    return { code: response.code, names, next: Number(response.fields.nextBeginOffset) };
  };
  return {
    ask,
    pull,
    pullNamed: (offset) => pull(offset, { sysFlag: PullFlag.hasSubscription, subscription: subString }),
    check: () => ask(RequestCode.checkFilter, {}, { clientId: clientID, group, subscriptionData }),
    heartbeat: (...others) => {
      const own = { groupName: group, subscriptionDataSet: [subscriptionData], ...consumer };
      return ask(RequestCode.heartbeat, {}, { clientID, consumerDataSet: [own, ...others] });
    },
  };
}

async function regions() {
  const staged = await stage({ queues: 1 });
  for (const region of ['eu', 'cn', 'us', 'eu']) await staged.send([region], { properties: { region } });
  return staged;
}

test('a push consumer is served by the filter of its heartbeat, and what that leaves out is counted once', async () => {
  const { nameServer, progress } = await regions();
  const consumer = stockConsumer(nameServer, 'push', "region='eu'");
  expect((await consumer.check()).code).toBe(ResponseCode.success);
  expect((await consumer.pull(0)).code).toBe(ResponseCode.subscriptionUnknown);
  await consumer.heartbeat();
  expect(await consumer.pull(0)).toMatchObject({ names: ['eu', 'eu'], next: 4 });
  expect(await consumer.pull(0)).toMatchObject({ names: ['eu', 'eu'], next: 4 });
  expect(await progress()).toMatchObject({ tags: '*', filter: EU, filtered: 2, filteredTags: [] });
});

test('after a restart, a pull with no heartbeat is served only if its number names a filter', async () => {
  const { nameServer, restartBroker } = await regions();
  const first = stockConsumer(nameServer, 'push', EU, { subVersion: 7 });
  await first.heartbeat();
  // Java numbers its subscription anew whenever its queues change.
  const subscriptionDataSet = [{ topic, subString: EU, subVersion: 8, expressionType: 'SQL92' }];
  await first.ask(
    RequestCode.heartbeat,
    {},
    { clientID: 'push', consumerDataSet: [{ groupName: group, subscriptionDataSet }] },
  );
  await restartBroker();

  const again = stockConsumer(nameServer, 'push', EU, { subVersion: 8 });
  expect(await again.pull(0)).toMatchObject({ names: ['eu', 'eu'], next: 4 });
  for (const unknown of [{ subVersion: 9 }, { subVersion: 0 }, { expressionType: 'TAG' }])
    expect((await again.pull(0, unknown)).code).toBe(ResponseCode.subscriptionUnknown);
});

test('a pull that is ahead of its heartbeat gets nothing, and passes nothing', async () => {
  const { nameServer, progress } = await regions();
  const consumer = stockConsumer(nameServer, 'push', EU);
  await consumer.heartbeat();
  expect((await consumer.pull(0, { subVersion: 2 })).code).toBe(ResponseCode.subscriptionUnknown);
  expect((await progress()).filtered).toBe(0);
});

test('in a rolling deploy, an old member stops at a message that only the new one wants', async () => {
  const { nameServer } = await regions();
  const [old, next] = [stockConsumer(nameServer, 'old', EU), stockConsumer(nameServer, 'new', BOTH)];
  await old.heartbeat();
  await next.heartbeat();
  await old.heartbeat();
  expect(await old.pull(0)).toMatchObject({ names: ['eu'], next: 2 });
  expect(await old.pull(2)).toMatchObject({ code: ResponseCode.noNewMessage, next: 2 });
  expect(await next.pull(2)).toMatchObject({ names: ['us', 'eu'], next: 4 });
});

test.for([
  ['a pull consumer', { ...ACTIVE, subVersion: 0 }],
  ['a lite pull consumer', ACTIVE],
])('%s gets what it names', async ([, kind]) => {
  const { nameServer } = await regions();
  const consumer = stockConsumer(nameServer, 'puller', BOTH, kind);
  await consumer.heartbeat();
  expect(await consumer.pullNamed(0)).toMatchObject({ names: ['eu', 'us', 'eu'], next: 4 });
});

test('broadcasting consumers each get what their own filter accepts', async () => {
  const { nameServer } = await regions();
  const consumers = ['cn', 'us'].map((region) =>
    stockConsumer(nameServer, region, `region = '${region}'`, { messageModel: 'BROADCASTING' }),
  );
  for (const consumer of consumers) await consumer.heartbeat();
  expect(await Promise.all(consumers.map((consumer) => consumer.pull(0)))).toMatchObject([
    { names: ['cn'], next: 4 },
    { names: ['us'], next: 4 },
  ]);
});

test('a bad expression is refused with its place, and costs the client no other group', async () => {
  const { nameServer, admin } = await regions();
  const consumer = stockConsumer(nameServer, 'bad', 'total != 1');
  const remark = expect.stringContaining('column 7');
  expect(await consumer.check()).toMatchObject({ code: ResponseCode.badFilter, remark });
  expect((await consumer.pullNamed(0)).code).toBe(ResponseCode.badFilter);

  const audit = { groupName: 'audit', subscriptionDataSet: [{ topic, subString: '*' }] };
  expect(await consumer.heartbeat(audit)).toMatchObject({ code: ResponseCode.badParameter, remark });
  expect(await admin.describeGroup(group)).toMatchObject({ members: [], refused: [{ reason: remark }] });
  expect(await admin.describeGroup('audit')).toMatchObject({ members: [{ id: 'bad' }] });
});

test('a type of filter that is neither is refused by name', async () => {
  const { nameServer } = await regions();
  const { ask } = rawClient(nameServer);
  const fields = { consumerGroup: group, topic, queueId: 0, queueOffset: 0, expressionType: 'CLASS' };
  expect(await ask(RequestCode.pull, fields)).toMatchObject({
    code: ResponseCode.unsupported,
    remark: expect.stringContaining('"CLASS"'),
  });
});
