// What the first send does to a topic.
import { expect, test } from 'vitest';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { shareOf } from '../../../src/server/node/standalone-node.ts';
import { leadingState } from '../../core/rig.ts';
import { rawClient } from '../../support/raw-client.ts';
import { stage, topic } from '../../support/stage.ts';

test('a send that is refused creates no topic', async () => {
  const { nameServer, admin, send } = await stage(null);
  await expect(send(['A1'], { delayMs: 400 * 86_400_000 })).rejects.toMatchObject({
    code: 'INVALID_ARGUMENT',
  });

  const { ask } = rawClient(nameServer);
  const body = Buffer.from('paid');
  const answers = [
    await ask(RequestCode.send, { topic, queueId: 0 }),
    await ask(RequestCode.send, { topic, queueId: 99 }, body),
    await ask(RequestCode.send, { topic, properties: 'TRAN_MSG\u0001true' }, body),
    await ask(RequestCode.send, { topic: '%RETRY%billing' }),
  ];
  expect(answers.map(({ fields }) => fields.errorCode)).toEqual([
    'INVALID_ARGUMENT',
    'INVALID_ARGUMENT',
    'INVALID_ARGUMENT',
    'INVALID_ARGUMENT',
  ]);
  expect(await admin.listTopics()).toEqual([]);

  await send(['A1']);
  expect(await admin.listTopics()).toMatchObject([{ name: topic }]);
});

test('a topic whose only message is delayed is in use, and can gain no shard', () => {
  const { topics, writer } = leadingState();
  const orders = topics.create(topic, {}, 4);
  expect(shareOf('a', orders).isFixed).toBe(false);
  const properties = Buffer.from('__SHARDINGKEY\u0001A\u0002TIMER_DELAY_MS\u000160000');
  const rest = { userFlag: 0, systemFlags: 0, bornAtMs: 0, bornHost: Buffer.alloc(8), reconsumeCount: 0 };
  writer.send(orders, [{ queueId: 0, body: Buffer.from('paid'), properties, ...rest }]);
  expect(shareOf('a', orders).isFixed).toBe(true);
});
