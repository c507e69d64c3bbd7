// gRPC clients that call the leader and the standby of the shard `b`, while the leaders of `a` fail.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { testBrokerProcess } from '../../support/broker-process.ts';
import { grpcClient } from '../../support/grpc-client.ts';
import { grpcProducer } from '../../support/grpc-producer.ts';
import { History } from '../../support/history.ts';
import { clientsOf, storedIn, testCluster } from './support/rig.ts';

const [topic, group] = [{ name: 'orders' }, { name: 'billing' }];
const KEYS = Array.from({ length: 12 }, (_, index) => `order-${index}`);
const ROUNDS_MAX = 5000;
/** As stock clients do, at once and under the same id. */
const TRIES = 3;
/** How far a key's sends may be ahead of its handler. */
const BACKLOG_MAX = 10;

test('through a killed and a frozen leader, no send fails, and each key is stored once and handled in order', async () => {
  const cluster = await testCluster();
  const { urls, monitors } = cluster.nats;
  const flags = ['--nats', urls, '--nats-monitor', monitors, '--nats-replicas', '1', '--shard', 'a'];
  const killed = await testBrokerProcess(flags);
  const frozen = await testBrokerProcess(flags);
  const fronts = [await cluster.broker({ shard: 'b' }), await cluster.broker({ shard: 'b' })];
  const { admin, nameServer } = clientsOf(...fronts);
  await admin.createTopic(topic.name, { queues: 4 });

  // Positions compare only within a shard, and a key has one shard. These clients are told no positions.
  const histories = new Map(KEYS.map((key) => [key, new History()]));
  const offsets = new Map<string, number>();
  const handled = new Set<string>();
  const state = { isSending: true, isReceiving: true };
  const troubles = new Map<string, number>();
  const note = (trouble) => void troubles.set(String(trouble), (troubles.get(String(trouble)) ?? 0) + 1);

  const producers = fronts.map(({ address }) => grpcProducer(address));
  const sending = KEYS.map(async (key, index) => {
    const producer = producers[index % producers.length];
    for (let number = 0; number < ROUNDS_MAX && state.isSending; number++, await sleep(100)) {
      while (state.isSending && number >= BACKLOG_MAX && !handled.has(`${key} ${number - BACKLOG_MAX}`))
        await sleep(50);
      const id = `${key} ${number}`;
      const message = producer.message(id, { messageGroup: key, messageType: v2.MessageType.FIFO });
      const send = (tries) =>
        producer.sendOne(message).catch((error) => {
          note(`A send: ${error}`);
          return tries > 1 ? send(tries - 1) : Promise.reject(error);
        });
      const result = send(TRIES).then(({ offset }) => (offsets.set(id, Number(offset)), { position: -1n }));
      await histories.get(key)!.send({ id, producer: 'producer', orderedBy: key }, result);
    }
  });

  const consume = async (client: ReturnType<typeof grpcClient>, shard: string) => {
    const request = {
      group,
      messageQueue: { topic, broker: { name: shard } },
      batchSize: KEYS.length,
      invisibleDuration: { seconds: 5 },
      longPollingTimeout: { seconds: 1 },
    };
    while (state.isReceiving) {
      const replies = await client
        .stream('ReceiveMessage', request)
        .catch((error) => (note(error), sleep(100, [])));
      for (const { status } of replies) if (status) note(status.message);
      const entries = replies
        .flatMap(({ message }) => message ?? [])
        .map(({ body, systemProperties }) => {
          const { messageGroup, messageId, receiptHandle } = systemProperties!;
          const id = Buffer.from(body!).toString();
          histories
            .get(messageGroup!)!
            .start({ group: group.name, consumer: client.clientId, id, position: -1 })
            .end(true);
          handled.add(id);
          return { messageId, receiptHandle };
        });
      if (entries.length > 0) await client.call('AckMessage', { group, topic, entries }).catch(note);
    }
  };
  const consumers = fronts.map(({ address }) => grpcClient(address));
  const receiving = consumers.flatMap((client) => [consume(client, 'a'), consume(client, 'b')]);

  const stop = () => void Object.assign(state, { isSending: false, isReceiving: false });
  onTestFinished(stop);

  const progress = async () => {
    const due = KEYS.map((key) => `${key} ${histories.get(key)!.sends.size + 2}`);
    const failed = () =>
      [...histories.values()]
        .flatMap(({ sends }) => [...sends.values()])
        .filter(({ outcome }) => !['pending', 'acknowledged'].includes(outcome));
    const lacking = () => due.filter((id) => !handled.has(id));
    await expect
      .poll(() => lacking().length > 0 && { lacking: lacking(), failed: failed(), troubles })
      .toBe(false);
  };
  await progress();
  await killed.kill();
  await progress();
  // It becomes the leader, and then has a consumer of its own.
  const last = await cluster.broker({ shard: 'a' });
  receiving.push(consume(grpcClient(last.address), 'a'));
  // Again, so that it runs before that client is closed.
  onTestFinished(stop);
  frozen.freeze();
  await progress();
  frozen.thaw();
  await progress();
  state.isSending = false;
  await Promise.all(sending);
  await expect.poll(() => [...offsets.keys()].filter((id) => !handled.has(id))).toEqual([]);
  state.isReceiving = false;
  await Promise.all(receiving);

  const stored = await storedIn(nameServer, topic.name);
  expect(new Set(stored.map(({ queue }) => queue.brokerName))).toEqual(new Set(['a', 'b']));
  expect(new Map(stored.map(({ body, offset }) => [String(body), offset]))).toEqual(offsets);
  const positions = new Map(stored.map(({ body, position }) => [String(body), Number(position)]));
  for (const { body, key, offset, queue, position } of stored) {
    const entry = { id: String(body), position: Number(position), key, offset, queueId: queue.queueId };
    histories.get(key!)!.log.set(entry.position, entry);
  }
  for (const history of histories.values()) {
    for (const event of [...history.sends.values(), ...history.attempts])
      event.position = positions.get(event.id)!;
    expect([...history.sends.values()].filter(({ outcome }) => outcome !== 'acknowledged')).toEqual([]);
    expect(history.check([group])).toEqual([]);
  }
});
