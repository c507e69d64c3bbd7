// A push or simple consumer, call by call.
import { randomUUID } from 'node:crypto';
import { timeOf } from '../../../src/protocol/grpc/values.ts';
import { grpcClient, type GrpcClientOptions } from '../../support/grpc-client.ts';
import { group as billing, stage, topic as orders } from '../../support/stage.ts';

export const SIMPLE = { invisibleMs: 60_000 };

/** A stage with two consumers of its group. */
export async function receiving(brokerOptions = {}) {
  const parts = await stage(undefined, brokerOptions);
  // The stage's proxy speaks remoting alone.
  const address = parts.proxy.target;
  const [ann, bob] = ['ann', 'bob'].map((clientId) => receiver(address, { clientId }));
  return { ...parts, address, ann, bob };
}

export function receiver(
  address: string,
  { group: groupName = billing, topic: topicName = orders, ...options }: GrpcClientOptions & Names = {},
) {
  const client = grpcClient(address, options);
  const [group, topic] = [{ name: groupName }, { name: topicName }];
  const codeOf = async (name, request) => (await client.call(name, { group, topic, ...request })).status.code;

  /** With `invisibleMs` as a simple consumer, else as a push consumer. */
  async function receive({
    invisibleMs,
    shard = 'broker-a',
    waitMs = 5000,
    signal,
    ...request
  }: Record<string, any> = {}) {
    const kind =
      invisibleMs === undefined
        ? { autoRenew: true, attemptId: randomUUID() }
        : { invisibleDuration: timeOf(invisibleMs) };
    const messageQueue = { topic, broker: { name: shard } };
    const replies = await client.stream(
      'ReceiveMessage',
      { group, messageQueue, batchSize: 32, longPollingTimeout: timeOf(waitMs), ...kind, ...request },
      { signal, deadline: request.deadline },
    );
    const messages = replies
      .flatMap(({ message }) => message ?? [])
      .map((message) => ({
        name: message.body.toString(),
        handle: message.systemProperties.receiptHandle,
        attempt: message.systemProperties.deliveryAttempt,
        message,
      }));
    const { code, message: problem } = replies[0].status;
    return { code, problem, messages, names: messages.map(({ name }) => name), replies };
  }

  return {
    client,
    receive,
    /** The one message that is ready, or soon will be. */
    async next(request = {}) {
      const { messages, code } = await receive(request);
      if (messages.length !== 1) throw new Error(`Got ${messages.length} messages, with the status ${code}`);
      return messages[0];
    },
    /** The names of what is ready now. */
    ready: async (request = {}) => (await receive({ waitMs: 0, ...request })).names,
    ack: (...messages) =>
      codeOf('AckMessage', { entries: messages.map(({ handle }) => ({ receiptHandle: handle })) }),
    fail: ({ handle }) => codeOf('ForwardMessageToDeadLetterQueue', { receiptHandle: handle }),
    hide: ({ handle }, ms: number, suspend?: boolean) =>
      codeOf('ChangeInvisibleDuration', { receiptHandle: handle, invisibleDuration: timeOf(ms), suspend }),
    heartbeat: () => codeOf('Heartbeat', {}),
    leave: () => codeOf('NotifyClientTermination', {}),
  };
}

interface Names {
  group?: string;
  topic?: string;
}
