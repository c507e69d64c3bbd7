import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { expect, onTestFinished } from 'vitest';
import type { BrokerOptions } from '../../../../src/broker.ts';
import { RemotingClient } from '../../../../src/client/transport/remoting-client.ts';
import { Admin, Producer, PullConsumer, type ReceivedMessage } from '../../../../src/index.ts';
import { RequestCode } from '../../../../src/protocol/remoting/codes.ts';
import { testBroker } from '../../../support/broker.ts';
import { endOfLog, fingerprint } from './logs.ts';
import { startNats } from './nats.ts';

/** One nats-server, and brokers in this process: enough for all that does not need NATS itself to fail over. */
export async function testCluster(shared: BrokerOptions = {}) {
  const nats = await startNats(1);
  onTestFinished(() => nats.close());
  const connection = await connect({ servers: nats.urls });
  onTestFinished(() => connection.close());
  return {
    nats,
    connection,
    streams: (await jetstreamManager(connection)).streams,
    broker: (options: BrokerOptions = {}) =>
      testBroker({ ...nats.options, logLevel: 'silent', ...shared, ...options }),
  };
}

/** Closed after the test. */
export function clientsOf(...brokers: { address: string }[]) {
  const nameServer = brokers.map(({ address }) => address).join(';');
  const admin = new Admin({ nameServer, timeoutMs: 60_000 });
  const producer = new Producer({ nameServer, sendTimeoutMs: 120_000 });
  onTestFinished(() => admin.close());
  onTestFinished(() => producer.close({ signal: AbortSignal.timeout(1000) }).catch(() => {}));
  return { nameServer, admin, producer };
}

/** Asks for the topic's route, after which a resize has to wait for stock producers. */
export async function askAsStockClient({ address }: { address: string }, topic: string) {
  const raw = new RemotingClient({ nameServer: address });
  await raw.askNameServer({ code: RequestCode.route, fields: { topic } }).finally(() => raw.close());
}

/** Every queue's messages, queue after queue. */
export async function storedIn(nameServer: string, topic: string): Promise<ReceivedMessage[]> {
  await using consumer = new PullConsumer({ nameServer, group: 'auditor' });
  const stored: ReceivedMessage[] = [];
  for (const queue of await consumer.queues(topic)) {
    for (let offset = 0; ;) {
      const { messages, nextOffset } = await consumer.pull(queue, offset, { maxMessages: 1000, waitMs: 0 });
      if (nextOffset === offset) break;
      stored.push(...messages);
      offset = nextOffset;
    }
  }
  return stored;
}

export const bodiesOf = (messages: ReceivedMessage[]) => messages.map(({ body }) => body.toString());

/** Waits until these brokers of one shard all have its log as it is now, byte for byte. */
export async function expectSameLogs(brokers: { dataDir: string }[]) {
  // One that is fetching its copy again may delete a file under the reader.
  const position = Math.max(
    ...(await Promise.all(brokers.map(({ dataDir }) => endOfLog(dataDir).catch(() => 0)))),
  );
  expect(position).toBeGreaterThan(0);
  const distinctLogs = async () => {
    const logs = await Promise.all(brokers.map(({ dataDir }) => fingerprint(dataDir, position)));
    return [...new Set(logs.map((log) => log.join('\n')))];
  };
  await expect.poll(distinctLogs).toEqual([expect.stringContaining('bytes')]);
}
