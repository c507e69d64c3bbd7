// Our producer lays out the records itself, and the broker stores them nearly as they come.
import { crc32 } from '@node-rs/crc32';
import { expect, test } from 'vitest';
import { SystemFlag } from '../../../src/model/message.ts';
import { RecordField } from '../../../src/protocol/message/message-record.ts';
import { decodeReceipts } from '../../../src/protocol/message/receipts.ts';
import { decodeRecords } from '../../../src/protocol/message/record-list.ts';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { fromRefusal } from '../../../src/protocol/remoting/refusal.ts';
import { stored } from '../../client/producer/stored.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { encodeDrafts } from '../../support/drafts.ts';
import { rawClient } from '../../support/raw-client.ts';

const topic = 'orders';

const draftOf = (body: string, topicName = topic, properties = '') =>
  encodeDrafts(topicName, [
    { queueId: 0, routedByKey: true, bornAtMs: 1, body, properties: `__SHARDINGKEY\u0001A${properties}` },
  ]);

async function session() {
  const { address } = await testBroker();
  await clientsOf(address).admin.createTopic(topic, { queues: 1 });
  const { ask, socket } = rawClient(address);
  await ask(CALL_CODES.openProducer, {}, { producerId: 'p', epoch: 1 });
  const fields = { topic, producerId: 'p', epoch: 1, sequence: 1, confirmed: 0, queueCount: 1 };
  const send = (...drafts: Buffer[]) => ask(RequestCode.sendSequenced, fields, Buffer.concat(drafts));
  return { address, ask, send, clientPort: socket.localPort };
}

test('what is not for the sender to say is overwritten', async () => {
  const { address, send, clientPort } = await session();
  const draft = draftOf('paid');
  draft
    .fill(0xff, RecordField.bodyCrc, RecordField.queueId)
    .fill(0xff, RecordField.userFlag, RecordField.bodyLength);
  const [receipt] = decodeReceipts((await send(draft)).body);

  const [record] = await stored(address, topic);
  expect(record).toMatchObject({
    ...receipt,
    offset: 0,
    text: 'paid',
    userFlag: 0,
    systemFlags: SystemFlag.routedByKey,
    reconsumeCount: 0,
  });
  expect(record.bornHost.readUInt32BE(4)).toBe(clientPort);
  expect(record.storedAtMs).toBeLessThanOrEqual(Date.now());
  expect(new Date(record.bornAtMs).getTime()).not.toBeNaN();
});

test('a batch with a message of another topic is refused whole', async () => {
  const { address, send } = await session();
  const answer = await send(draftOf('created'), draftOf('paid', 'ledger'));
  expect(fromRefusal(answer)).toMatchObject({
    code: 'PROTOCOL_ERROR',
    message: expect.stringContaining('its message 2'),
  });
  expect(await stored(address, topic)).toEqual([]);
});

test('a delayed message waits, and the others of its batch are stored in order', async () => {
  const { address, send } = await session();
  await send(draftOf('first'), draftOf('later', topic, '\u0002TIMER_DELAY_MS\u000160000'), draftOf('second'));
  expect(await stored(address, topic)).toMatchObject([
    { offset: 0, text: 'first' },
    { offset: 1, text: 'second' },
  ]);
});

test('a stock client gets the CRC of the body, however it asks for the message', async () => {
  const { ask, send } = await session();
  const [{ position }] = decodeReceipts((await send(draftOf('paid'))).body);
  const pull = {
    consumerGroup: 'g',
    topic,
    queueId: 0,
    queueOffset: 0,
    maxMsgNums: 1,
    sysFlag: PullFlag.hasSubscription,
    subscription: '*',
  };
  for (const [code, fields] of [
    [RequestCode.pull, pull],
    [RequestCode.fetchByPosition, { offset: position }],
    [RequestCode.findByKey, { topic, key: 'A' }],
  ]) {
    const answer = await ask(code, fields);
    expect(answer.code).toBe(ResponseCode.success);
    expect(decodeRecords(answer.body)[0].body.toString()).toBe('paid');
    expect(answer.body.readUInt32BE(RecordField.bodyCrc)).toBe(crc32('paid') & 0x7fffffff);
  }
});
