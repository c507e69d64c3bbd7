import { expect, test } from 'vitest';
import { PullFlag, RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { named } from '../../support/ledger.ts';
import { rawClient } from '../../support/raw-client.ts';
import { failOn, group, ORDERINGS, stage, topic } from '../../support/stage.ts';

test.for(ORDERINGS.flatMap((ordering) => ['first', 'last'].map((from) => ({ ordering, from }))))(
  'a consumer by $ordering from $from gets all of a topic that is made again under it, in order',
  async (options) => {
    const { admin, consume, send, ledger } = await stage({ queues: 1 }, { defaultQueues: 1 });
    await consume('one', options);
    await send(named('A', 1, 3));
    await expect.poll(() => ledger.done).toHaveLength(3);

    await admin.deleteTopic(topic);
    await send(named('A', 4, 13));

    await expect.poll(() => ledger.done.length).toBeGreaterThanOrEqual(13);
    expect(ledger.done).toEqual(named('A', 1, 13));
  },
);

test('a stock consumer whose offset is from a deleted topic is sent to the start of the new one', async () => {
  const { nameServer, send } = await stage({ queues: 1 });
  await send(named('A', 1, 3));
  const { ask } = rawClient(nameServer);
  const consumerDataSet = [{ groupName: group, subscriptionDataSet: [{ topic, subString: '*' }] }];
  await ask(RequestCode.heartbeat, {}, { clientID: 'java', consumerDataSet });

  for (const sysFlag of [PullFlag.commit, 0]) {
    const pull = { consumerGroup: group, topic, queueId: 0, queueOffset: 100, commitOffset: 100, sysFlag };
    expect(await ask(RequestCode.pull, pull)).toMatchObject({
      code: ResponseCode.offsetMoved,
      fields: { nextBeginOffset: '0' },
    });
  }
});

test('a group does not inherit the dead letters of a deleted one with its name', async () => {
  const { admin, consume, send } = await stage();
  const options = { from: 'last', retry: { maxAttempts: 1, onExhausted: 'dead-letter' } };
  const previews = async () =>
    (await admin.listDeadLetters({ group })).deadLetters.map(({ preview }) => preview);
  const first = await consume('one', options, failOn('A1'));
  await send(['A1']);
  await expect.poll(previews).toEqual(['A1']);
  await admin.purgeDeadLetters({ group });
  await first.close();
  await admin.deleteGroup(group);

  await consume('two', options, failOn('B1'));
  await send(['B1']);

  await expect.poll(previews).toContain('B1');
  expect(await previews()).toEqual(['B1']);
});
