import { expect, test } from 'vitest';
import { startBroker } from '../../../../src/broker.ts';
import { Connection } from '../../../../src/client/transport/connection.ts';
import { Admin, Producer } from '../../../../src/index.ts';
import { parseAddress } from '../../../../src/model/address.ts';
import { RequestCode, ResponseCode } from '../../../../src/protocol/remoting/codes.ts';
import { temporaryFolder, testBroker } from '../../../support/broker.ts';
import { writeCertificates } from '../../../support/certificates.ts';
import { rawClient } from '../../../support/raw-client.ts';
import { closedAfterTest, credentialsOf, guardedBroker } from '../../security/setup.ts';

const vipOf = (address) => `127.0.0.1:${parseAddress(address).port - 2}`;
const QUEUE = { consumerGroup: 'billing', topic: 'orders', queueId: 0 };

/** A broker whose topic has one queue with three messages. */
async function orders() {
  const { address } = await testBroker({ vipChannel: true });
  const admin = closedAfterTest(new Admin({ nameServer: address }));
  await admin.createTopic('orders', { queues: 1 });
  await using producer = new Producer({ nameServer: address });
  for (const body of ['1', '2', '3']) await producer.send({ topic: 'orders', body });
  return { address, admin };
}

/** Makes each request on the connection that Java would. */
async function consumer(address, clientId) {
  const [main, vip] = [rawClient(address), rawClient(vipOf(address))];
  const consumerDataSet = [{ groupName: 'billing', subscriptionDataSet: [{ topic: 'orders' }] }];
  await main.ask(RequestCode.heartbeat, {}, { clientID: clientId, consumerDataSet });
  const locks = { consumerGroup: 'billing', clientId, mqSet: [{ ...QUEUE, brokerName: 'broker-a' }] };
  return {
    lock: async () =>
      JSON.parse((await vip.ask(RequestCode.lock, {}, locks)).body.toString()).lockOKMQSet.length,
    readOffset: async () => (await vip.ask(RequestCode.readOffset, QUEUE)).fields.offset,
    commit: async (commitOffset) =>
      (await vip.ask(RequestCode.commitOffset, { ...QUEUE, commitOffset })).code,
    pull: async (queueOffset) => (await main.ask(RequestCode.pull, { ...QUEUE, queueOffset })).code,
  };
}

test('a member gets its locks on its second connection, and a twin does not', async () => {
  const { address } = await orders();
  const member = await consumer(address, 'one');
  expect(await member.lock()).toBe(1);
  expect(await (await consumer(address, 'one')).lock()).toBe(0);
  expect(await member.lock()).toBe(1);
});

test.for(['orderly', 'concurrent'])('a member that is %s follows a reset', async (kind) => {
  const { address, admin } = await orders();
  const member = await consumer(address, 'one');
  if (kind === 'orderly') await member.lock();
  await member.readOffset();
  await member.pull(0);
  expect(await member.commit(3)).toBe(ResponseCode.success);

  await admin.resetGroup({ group: 'billing', topic: 'orders', to: 'first' });
  expect(await member.commit(3)).not.toBe(ResponseCode.success);
  expect(await member.readOffset()).toBe('0');
  expect(await member.pull(0)).toBe(ResponseCode.success);
  expect(await member.pull(3)).toBe(ResponseCode.noNewMessage);
  expect(await member.commit(3)).toBe(ResponseCode.success);
});

test('routes and message ids name the main port', async () => {
  const { address } = await orders();
  const vip = rawClient(vipOf(address));
  expect((await vip.ask(RequestCode.route, { topic: 'orders' })).body.toString()).toContain(`"${address}"`);
  const { fields } = await vip.ask(RequestCode.send, { topic: 'orders' }, Buffer.from('4'));
  expect(Number.parseInt(fields.msgId.slice(8, 16), 16)).toBe(parseAddress(address).port);
});

test('the VIP port demands TLS and an account, as the main one does', async () => {
  const { ca, settings } = await writeCertificates(await temporaryFolder());
  const { address } = await guardedBroker({ nobody: {} }, { ...settings, vipChannel: true });
  const ask = async (options) => {
    const connection = new Connection(vipOf(address), options, () => {});
    const request = { code: RequestCode.readOffset, fields: QUEUE };
    return (await connection.exchange(request, { timeoutMs: 20_000 }).finally(() => connection.close()))
      .remark;
  };
  expect(await ask({ credentials: credentialsOf('root') })).toMatch(/requires TLS/);
  expect(await ask({ tls: { ca } })).toMatch(/access key|sign|credentials/i);
  expect(await ask({ tls: { ca }, credentials: credentialsOf('nobody') })).toMatch(/lacks the right/);
  expect(await ask({ tls: { ca }, credentials: credentialsOf('root') })).toMatch(/no topic "orders"/);
});

test('a VIP port that is taken stops the start, which frees the main port', async () => {
  const first = await testBroker({ vipChannel: true });
  const { port } = parseAddress(first.address);
  await first.close();
  const other = await testBroker({ port: port - 2 });
  await expect(startBroker({ port, vipChannel: true })).rejects.toMatchObject({
    code: 'ADDRESS_IN_USE',
    message: expect.stringMatching(`${other.address}: .*VIP port`),
  });
  await testBroker({ port });
  await expect(startBroker({ port: 2, vipChannel: true })).rejects.toThrow(/no port 2 below 2/);
});
