import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import { Admin, Producer } from '../../../src/index.ts';
import { byKey, interleaved, keyOfName, someKeys } from '../../support/ledger.ts';
import { take } from '../../support/take.ts';
import { SERVER_VERSIONS, startRocketMq } from './support/rocketmq.ts';

describe.each(SERVER_VERSIONS)('Admin on RocketMQ %s', (version) => {
  let rocketMq, admin, cluster;

  beforeAll(async () => {
    rocketMq = await startRocketMq({ version, brokers: 2, nameServerConfig: { orderMessageEnable: true } });
    admin = new Admin({ nameServer: rocketMq.nameServer, timeoutMs: 60_000 });
    cluster = new RemotingClient({ nameServer: rocketMq.nameServer });
    await vi.waitFor(async () => expect(await admin.listShards()).toHaveLength(2), 60_000);
  });

  afterAll(async () => {
    cluster?.close();
    await admin?.close();
    await rocketMq?.close();
  });

  const brokersOfQueues = async (topic) =>
    (await cluster.route(topic)).writeQueues.map(({ brokerName }) => brokerName);

  test('creates, lists and deletes a topic that is spread over the brokers', async () => {
    await admin.createTopic('orders', { queues: 4 });
    expect(await brokersOfQueues('orders')).toEqual(['broker-a', 'broker-a', 'broker-b', 'broker-b']);
    expect(await admin.listTopics()).toContainEqual({
      name: 'orders',
      queues: 4,
      global: false,
      messages: 0,
      stored: 0,
    });

    await admin.deleteTopic('orders');
    await expect(cluster.route('orders')).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  });

  test('puts a global topic on one broker', async () => {
    await admin.createTopic('ledger', { global: true, shards: ['broker-b'] });
    expect(await brokersOfQueues('ledger')).toEqual(['broker-b']);
  });

  test('never changes the size of a topic that exists, as RocketMQ would', async () => {
    await admin.createTopic('sized', { queues: 2 });
    await admin.createTopic('sized', { queues: 2 });
    await expect(admin.createTopic('sized', { queues: 8 })).rejects.toMatchObject({ code: 'CONFLICT' });
    expect(await brokersOfQueues('sized')).toHaveLength(2);
  });

  test('tails a topic with each key in order, also one that changes its queue', async () => {
    const topic = 'tailed';
    await admin.createTopic(topic, { queues: 8 });
    await using producer = new Producer({ nameServer: rocketMq.nameServer });
    const keys = someKeys(4);
    const names = interleaved(keys, 1, 80);
    const send = async (some) => {
      for (const body of some) {
        const key = keyOfName(body);
        const broker = keys.indexOf(key) % 2;
        const selector = (queues) => queues[4 * broker + ((names.indexOf(body) >> 2) % 3)];
        await (key === keys[0]
          ? producer.send({ topic, key, body })
          : producer.send({ topic, body }, { selector }));
      }
    };
    await send(names.slice(0, 240));
    // RocketMQ indexes a message a moment after it has stored it.
    await take(await admin.tail({ topic, from: 'first' }), 240);
    const all = take(await admin.tail({ topic, from: 'first' }), names.length);
    const newOfOne = take(await admin.tail({ topic, key: keys[0] }), 20);
    const from = new Date();
    await send(names.slice(240));
    expect(byKey(await all)).toEqual(byKey(names));
    expect(byKey(await take(await admin.tail({ topic, from }), 80))).toEqual(byKey(names.slice(240)));
    expect(await newOfOne).toEqual(names.slice(240).filter((name) => keyOfName(name) === keys[0]));
  });

  test('refuses by name what RocketMQ lacks', async () => {
    await admin.createTopic('plain');
    const [group, topic, key] = ['billing', 'plain', 'a'];
    const lane = { group, topic, key };
    const calls = {
      keyProperty: () => admin.createTopic('keyed', { keyProperty: 'KEYS' }),
      describeTopic: () => admin.describeTopic('plain'),
      configureTopic: () => admin.configureTopic('plain', { modulo: true }),
      resizeTopic: () => admin.resizeTopic('plain', 16),
      listGroups: () => admin.listGroups(),
      describeGroup: () => admin.describeGroup('billing'),
      resetGroup: () => admin.resetGroup({ group, topic, to: 'first' }),
      deleteGroup: () => admin.deleteGroup('billing'),
      listKeys: () => admin.listKeys({ group, topic }),
      explainKey: () => admin.explainKey(lane),
      retryKey: () => admin.retryKey(lane),
      skipKey: () => admin.skipKey({ ...lane, position: 0n }),
      listDeadLetters: () => admin.listDeadLetters({ group }),
      redriveDeadLetters: () => admin.redriveDeadLetters({ group }),
      findMessages: () => admin.findMessages({ topic, key }),
      purgeDeadLetters: () => admin.purgeDeadLetters({ group }),
    };
    for (const [name, call] of Object.entries(calls)) {
      await expect(call()).rejects.toMatchObject({
        code: 'UNSUPPORTED',
        message: expect.stringContaining(`${name} needs an ordermq broker`),
      });
    }
    await expect(admin.createTopic('Topic A')).rejects.toThrow('RocketMQ refuses the name "Topic A"');
  });

  test('orderTopicConf goes with its topic', async () => {
    await admin.createTopic('brief', { queues: 4, orderTopicConf: true });
    await admin.deleteTopic('brief');
    await admin.createTopic('brief', { queues: 2 });
    expect(await brokersOfQueues('brief')).toEqual(['broker-a', 'broker-b']);
  });

  test('orderTopicConf keeps the queues of a broker that is down', async () => {
    await admin.createTopic('pinned', { queues: 4, orderTopicConf: true });
    await rocketMq.brokers[1].kill();
    await expect.poll(async () => (await cluster.route('pinned')).shards).toHaveLength(1);

    await expect(admin.createTopic('pinned', { orderTopicConf: true })).rejects.toThrow('is down');
    expect(await brokersOfQueues('pinned')).toEqual(['broker-a', 'broker-a', 'broker-b', 'broker-b']);
  });
});
