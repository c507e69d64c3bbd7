// Looks at what a broker holds with plain pulls, which ordermq and a real RocketMQ answer alike.
import { onTestFinished } from 'vitest';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import { Producer, type ProducerOptions } from '../../../src/index.ts';
import { keyOf } from '../../../src/model/message.ts';
import { decodeRecords } from '../../../src/protocol/message/record-list.ts';
import { ExtraField } from '../../../src/protocol/remoting/calls.ts';
import { PullFlag, RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';

/** A producer that is closed after the test, without waiting for its sends. */
export function testProducer(nameServer: string, options: ProducerOptions = {}): Producer {
  const producer = new Producer({ nameServer, ...options });
  onTestFinished(() => producer.close({ signal: AbortSignal.abort() }));
  return producer;
}

/** Every message of the topic, queue after queue. */
export async function stored(nameServer: string, topic: string, consumerGroup = 'inspector') {
  const cluster = new RemotingClient({ nameServer });
  try {
    const { shards, readQueues } = await cluster.route(topic);
    const messages = [];
    for (const { brokerName, queueId } of readQueues) {
      const connection = cluster.connectionTo(shards.find(({ name }) => name === brokerName)!);
      for (let queueOffset = 0; ;) {
        const fields = { ...PULL, consumerGroup, topic, queueId, queueOffset };
        const accept = [ResponseCode.noNewMessage, ResponseCode.offsetMoved];
        const answer = await connection.request(
          { code: RequestCode.pull, fields },
          { timeoutMs: 20_000, accept },
        );
        if (answer.code !== ResponseCode.success) break;
        for (const record of decodeRecords(answer.body)) {
          const key = keyOf(record.properties);
          messages.push(Object.assign(record, { brokerName, key, text: record.body.toString() }));
        }
        queueOffset = Number(answer.fields.nextBeginOffset);
      }
    }
    return messages;
  } finally {
    cluster.close();
  }
}

const PULL = {
  maxMsgNums: 4096,
  sysFlag: PullFlag.hasSubscription,
  subscription: '*',
  expressionType: 'TAG',
  subVersion: 0,
  commitOffset: 0,
  suspendTimeoutMillis: 0,
  // As stored, without the properties that ordermq adds for stock clients.
  [ExtraField.ourClient]: 1,
};

/** The bodies of each key in the order that they are stored. Keyless ones are under `''`. */
export async function storedByKey(nameServer: string, topic: string): Promise<Record<string, string[]>> {
  const bodies: Record<string, string[]> = {};
  for (const { key = '', text } of await stored(nameServer, topic)) (bodies[key] ??= []).push(text);
  return bodies;
}

/** `'stored'`, or the code of the error. */
export function outcome(send: Promise<unknown>): Promise<string> {
  return send.then(
    () => 'stored',
    (error) => error.code,
  );
}

/** `numbered('A', 3)` is A1, A2, A3. */
export function numbered(key: string, count: number): string[] {
  return Array.from({ length: count }, (_, at) => `${key}${at + 1}`);
}
