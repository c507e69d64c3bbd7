import { expect, test } from 'vitest';
import { Admin, Producer } from '../../../../src/index.ts';
import { RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { testBroker } from '../../../support/broker.ts';
import { rawClient } from '../../../support/raw-client.ts';

const SUBSCRIPTION = { group: 'caches', topic: 'prices' };

/** A topic of one queue, with three messages. */
async function prices() {
  const broker = await testBroker();
  await using admin = new Admin({ nameServer: broker.address });
  await using producer = new Producer({ nameServer: broker.address });
  await admin.createTopic('prices', { queues: 1 });
  for (const body of ['1', '2', '3']) await producer.send({ topic: 'prices', body });
  return broker;
}

async function broadcaster(address) {
  const client = rawClient(address);
  const consumerDataSet = [
    { groupName: 'caches', messageModel: 'BROADCASTING', subscriptionDataSet: [{ topic: 'prices' }] },
  ];
  const heard = await client.ask(RequestCode.heartbeat, {}, { clientID: 'host@DEFAULT', consumerDataSet });
  expect(heard.remark).toBeUndefined();
  return {
    leave: () => client.ask(RequestCode.unregister, { clientID: 'host@DEFAULT', consumerGroup: 'caches' }),
    async pull(queueOffset, suspendTimeoutMillis = 0) {
      const place = { consumerGroup: 'caches', topic: 'prices', queueId: 0, queueOffset };
      const { code, fields } = await client.ask(RequestCode.pull, {
        ...place,
        sysFlag: 2,
        suspendTimeoutMillis,
      });
      return [code, Number(fields.nextBeginOffset)];
    },
  };
}

test('broadcasting consumers that share a client id are all members, and leave one by one', async () => {
  const { address } = await prices();
  await using admin = new Admin({ nameServer: address });
  const [first, second] = [await broadcaster(address), await broadcaster(address)];
  for (const member of [first, second]) expect(await member.pull(0)).toEqual([ResponseCode.success, 3]);
  expect((await admin.describeGroup('caches')).members).toMatchObject(Array(2).fill({ id: 'host@DEFAULT' }));

  await first.leave();
  expect((await admin.describeGroup('caches')).members).toHaveLength(1);
  await expect(admin.resizeTopic('prices', 2)).rejects.toThrow(/broadcasting/);
  await second.leave();
  await admin.resizeTopic('prices', 2);
});

test('a reset sends each broadcasting member back once, and ends the pull that it holds', async () => {
  const { address } = await prices();
  await using admin = new Admin({ nameServer: address });
  const [first, second] = [await broadcaster(address), await broadcaster(address)];
  const held = first.pull(3, 60_000);
  await first.pull(3);

  expect(await admin.resetGroup({ ...SUBSCRIPTION, to: 'first' })).toEqual({ replayed: 3, skipped: 0 });
  expect(await held).toEqual([ResponseCode.nothingMatched, 0]);
  expect(await second.pull(2)).toEqual([ResponseCode.nothingMatched, 0]);
  for (const member of [first, second]) {
    expect(await member.pull(0)).toEqual([ResponseCode.success, 3]);
    expect(await member.pull(3)).toEqual([ResponseCode.noNewMessage, 3]);
  }
});

test('a broadcasting group that was reset does not hold the log', async () => {
  const broker = await testBroker({ segmentBytes: 4096, retentionBytes: 65_536, flush: 'async' });
  await using admin = new Admin({ nameServer: broker.address });
  await using producer = new Producer({ nameServer: broker.address });
  await admin.createTopic('prices', { queues: 1 });
  await (await broadcaster(broker.address)).pull(0);
  await admin.resetGroup({ ...SUBSCRIPTION, to: 'first' });

  for (let n = 0; n < 40; n++) await producer.send({ topic: 'prices', body: Buffer.alloc(4096) });
  await expect.poll(async () => (await admin.describeTopic('prices')).queues[0].minOffset).toBeGreaterThan(0);
});

test('a broadcasting group without members cannot be reset, also after a restart', async () => {
  const broker = await prices();
  await (await broadcaster(broker.address)).leave();
  await broker.restart();
  await using admin = new Admin({ nameServer: broker.address });
  for (const dryRun of [true, false]) {
    await expect(admin.resetGroup({ ...SUBSCRIPTION, to: 'first', dryRun })).rejects.toMatchObject({
      code: 'CONFLICT',
      message: expect.stringContaining('keep their own offsets'),
    });
  }
});
