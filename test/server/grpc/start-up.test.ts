import { once } from 'node:events';
import { connect } from 'node:tls';
import { expect, test } from 'vitest';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { groupOf, topicOf } from '../../../src/protocol/grpc/values.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { clientsOf } from '../../support/clients.ts';
import { grpcClient } from '../../support/grpc-client.ts';
import { consumerSettings, group, http2Client, producerSettings, requestOf, topic } from './support.ts';

const { ClientType, Code } = v2;

test.for([undefined, true] as const)('a client starts and leaves, with TLS: %s', async (tls) => {
  const { address } = await testBroker();
  await clientsOf(address).admin.createTopic('orders', { queues: 8 });
  const client = grpcClient(address, { tls });
  const endpoints = { scheme: 3, addresses: [{ host: 'mq.example', port: 8081 }] };
  const queue = { topic, id: 0, permission: 4, broker: { name: 'broker-a', id: 0, endpoints } };
  expect(await client.call('QueryRoute', { topic, endpoints })).toMatchObject({
    status: { code: Code.OK },
    messageQueues: [queue],
  });
  expect(await client.call('QueryAssignment', { topic, group, endpoints })).toMatchObject({
    assignments: [{ messageQueue: queue }],
  });
  const telemetry = client.telemetry(producerSettings);
  expect(await telemetry.next()).toMatchObject({
    status: { code: Code.OK },
    settings: { publishing: { maxBodySize: 4 << 20 }, backoffPolicy: { maxAttempts: 3 } },
  });
  expect((await client.call('Heartbeat', {})).status?.code).toBe(Code.OK);
  expect((await client.call('NotifyClientTermination', {})).status?.code).toBe(Code.OK);
  expect(await telemetry.next()).toBeUndefined();
});

test.for([ClientType.PUSH_CONSUMER, ClientType.SIMPLE_CONSUMER])(
  'a consumer of type %i is told to keep order, and to leave retries to the broker',
  async (clientType) => {
    const client = grpcClient((await testBroker()).address);
    expect(await client.telemetry({ ...consumerSettings, clientType }).next()).toMatchObject({
      settings: {
        subscription: { group, fifo: true, receiveBatchSize: 32 },
        backoffPolicy: { maxAttempts: 1, customizedBackoff: { next: [expect.anything()] } },
        metric: { on: false },
      },
    });
  },
);

test('what is not supported is refused by name', async () => {
  const client = grpcClient((await testBroker()).address);
  const refusal = (text) => ({
    status: { code: Code.NOT_IMPLEMENTED, message: expect.stringContaining(text) },
  });
  for (const name of ['PullMessage', 'GetOffset', 'UpdateOffset', 'QueryOffset'] as const)
    expect(await client.call(name, {})).toMatchObject(refusal(name));
  expect(await client.call('SyncLiteSubscription', {})).toMatchObject(refusal('lite topics'));
  const lite = client.telemetry({ ...consumerSettings, clientType: ClientType.LITE_PUSH_CONSUMER });
  expect(await lite.next()).toMatchObject(refusal('lite topics'));
  expect(await lite.next()).toBeUndefined();
  expect((await client.telemetry({}).next())?.status?.code).toBe(Code.UNRECOGNIZED_CLIENT_TYPE);
});

test("a consumer's bad filter is refused with its settings", async () => {
  const subscriptions = [{ topic, expression: { type: v2.FilterType.SQL, expression: 'n != 5' } }];
  const settings = { ...consumerSettings, subscription: { ...consumerSettings.subscription, subscriptions } };
  const answer = await grpcClient((await testBroker()).address)
    .telemetry(settings)
    .next();
  expect(answer?.status).toMatchObject({
    code: Code.ILLEGAL_FILTER_EXPRESSION,
    message: expect.stringContaining('<>'),
  });
});

test('a missing topic has a route only if a send may create it, and asking creates nothing', async () => {
  const broker = await testBroker({ advertise: 'mq.example:1234' });
  const endpoints = { scheme: v2.AddressScheme.DOMAIN_NAME, addresses: [{ host: 'mq.example', port: 1234 }] };
  expect(await grpcClient(broker.address).call('QueryRoute', { topic })).toMatchObject({
    messageQueues: [{ topic, broker: { endpoints } }],
  });
  await broker.restart({ autoCreateTopics: false });
  const { status } = await grpcClient(broker.address).call('QueryRoute', { topic });
  expect(status).toMatchObject({ code: Code.TOPIC_NOT_FOUND, message: 'There is no topic "orders"' });
});

test('a namespace names what it does for a remoting client', async () => {
  const { address } = await testBroker({ autoCreateTopics: false });
  await clientsOf(address).admin.createTopic('eu%orders');
  const inEurope = (name: string) => ({ resourceNamespace: 'eu', name });
  const { messageQueues } = await grpcClient(address).call('QueryRoute', { topic: inEurope('orders') });
  expect(messageQueues).toMatchObject([{ topic: inEurope('orders') }]);
  expect(topicOf(inEurope('eu%orders'))).toBe('eu%orders');
  expect(topicOf(inEurope('%DLQ%billing'))).toBe('%DLQ%eu%billing');
  expect(groupOf(inEurope('billing'))).toBe('eu%billing');
  expect(() => topicOf(inEurope(''))).toThrow('not blank');
});

test('a deadline of years is none, and a short one is kept', async () => {
  const { open } = await http2Client((await testBroker()).address);
  const [java, brief] = ['31535999M', '50m'].map((timeout) => open('Telemetry', { 'grpc-timeout': timeout }));
  expect(await brief.outcome()).toMatchObject({ grpcStatus: 4 });
  java.stream.end(requestOf('Telemetry', { settings: producerSettings }));
  expect(await java.outcome()).toMatchObject({ code: Code.OK, grpcStatus: 0 });
});

test('a broker that requires TLS says so in plain text, and shows its own certificate', async () => {
  const { ca, settings } = await writeCertificates(await temporaryFolder());
  const broker = await testBroker(settings);
  const heartbeat = async (tls?: true) =>
    (await grpcClient(broker.address, { tls }).call('Heartbeat', {})).status;
  expect(await heartbeat()).toMatchObject({ code: Code.FORBIDDEN, message: 'The broker requires TLS' });
  expect(await heartbeat(true)).toMatchObject({ code: Code.OK });
  const socket = connect({
    host: '127.0.0.1',
    port: Number(broker.address.split(':')[1]),
    ca,
    ALPNProtocols: ['h2'],
  });
  await once(socket, 'secureConnect');
  expect(socket.alpnProtocol).toBe('h2');
  socket.destroy();
  await broker.restart({ tlsMode: 'optional' });
  expect(await heartbeat()).toMatchObject({ code: Code.OK });
});

test('a broker that stops sends GOAWAY, and ends Telemetry in good order', async () => {
  const broker = await testBroker();
  const { session, open, closed } = await http2Client(broker.address);
  const { stream, outcome } = open('Telemetry');
  stream.write(requestOf('Telemetry', { settings: producerSettings }));
  await once(stream, 'response');
  const [[errorCode], ending] = await Promise.all([
    once(session, 'goaway'),
    outcome(),
    broker.close(),
    closed,
  ]);
  expect(errorCode).toBe(0);
  expect(ending).toMatchObject({ code: Code.OK, grpcStatus: 0 });
});
