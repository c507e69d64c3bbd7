// The requests of stock clients, made one by one, so that a test decides when a consumer moves.
import { expect } from 'vitest';
import { encodeProperties } from '../../src/protocol/message/properties.ts';
import { RequestCode, ResponseCode } from '../../src/protocol/remoting/codes.ts';
import { rawClient } from './raw-client.ts';

/** Gives a function that sends a message with these properties. */
export function stockSender(address: string, { topic = 'orders', credentials } = {}) {
  const { ask } = rawClient(address, credentials);
  return async (properties, { queueId = 0, body = Buffer.from('x') } = {}) => {
    const fields = { topic, queueId, sysFlag: 0, bornTimestamp: Date.now(), flag: 0 };
    const reply = await ask(RequestCode.send, { ...fields, properties: encodeProperties(properties) }, body);
    expect(reply.code, reply.remark).toBe(ResponseCode.success);
  };
}

/** An orderly push consumer that has sent its heartbeat. */
export async function stockOrderlyConsumer(
  address: string,
  { group = 'billing', topic = 'orders', tags = '*', id = 'java-1', credentials } = {},
) {
  const { ask, socket } = rawClient(address, credentials);
  const succeed = async (code, fields, body?) => {
    const reply = await ask(code, fields, body);
    expect(reply.code, reply.remark).toBe(ResponseCode.success);
    return reply;
  };
  const place = (queueId) => ({ consumerGroup: group, topic, queueId });
  const lockOf = (queueId) => ({
    consumerGroup: group,
    clientId: id,
    mqSet: [{ topic, brokerName: 'broker-a', queueId }],
  });
  const consumerDataSet = [{ groupName: group, subscriptionDataSet: [{ topic, subString: tags }] }];
  await succeed(RequestCode.heartbeat, {}, { clientID: id, consumerDataSet });

  /** Gives the next offset. */
  const pull = async (queueOffset, queueId = 0) =>
    Number((await ask(RequestCode.pull, { ...place(queueId), queueOffset })).fields.nextBeginOffset);
  const lock = (queueId = 0) => succeed(RequestCode.lock, {}, lockOf(queueId));
  return {
    pull,
    lock,
    unlock: (queueId = 0) => succeed(RequestCode.unlock, {}, lockOf(queueId)),
    commit: (commitOffset, queueId = 0) =>
      succeed(RequestCode.commitOffset, { ...place(queueId), commitOffset }),
    /** Locks a queue, and pulls from the group's offset. */
    async take(queueId = 0) {
      await lock(queueId);
      const { fields } = await succeed(RequestCode.readOffset, place(queueId));
      return pull(fields.offset, queueId);
    },
    disconnect: () => void socket.destroy(),
  };
}

/** The group `billing` gets past the first message of `orders`, and not past `ID-2` of `order-2`. */
export async function getStuck(address: string, options = {}) {
  const send = stockSender(address, options);
  for (const n of [1, 2, 3]) await send({ UNIQ_KEY: `ID-${n}`, SHARDING_KEY: `order-${n}` });
  const consumer = await stockOrderlyConsumer(address, options);
  await consumer.take();
  await consumer.commit(1);
  return consumer;
}
