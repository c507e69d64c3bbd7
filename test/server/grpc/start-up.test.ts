import { expect, test } from 'vitest';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { grpcClient } from '../../support/grpc-client.ts';

const { ClientType, Code } = v2;
const topic = { name: 'orders' };
const group = { name: 'billing' };
const producer = { clientType: ClientType.PRODUCER, publishing: { topics: [topic] } };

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
  const telemetry = client.telemetry(producer);
  expect(await telemetry.next()).toMatchObject({
    status: { code: Code.OK },
    settings: { publishing: { maxBodySize: 4 << 20 }, backoffPolicy: { maxAttempts: 3 } },
  });
  expect((await client.call('Heartbeat', {})).status?.code).toBe(Code.OK);
  expect((await client.call('NotifyClientTermination', {})).status?.code).toBe(Code.OK);
  expect(await telemetry.next()).toBeUndefined();
});
