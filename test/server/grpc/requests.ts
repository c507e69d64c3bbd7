import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import type { MethodName } from '../../../src/protocol/grpc/methods.ts';
import { consumerSettings, group, topic } from './support.ts';

const endpoints = { scheme: v2.AddressScheme.IPv4, addresses: [{ host: '127.0.0.1', port: 1 }] };
const messageQueue = { topic, id: 0, broker: { name: 'broker-a', id: 0, endpoints } };
const time = { seconds: 0, nanos: 1e6 };

/** What the broker has said so far, so that a request can name a real message. */
export const NOTHING_KNOWN = { receiptHandle: 'none', transactionId: 'none', recallHandle: 'none' };

/** For each method, a request on the topic `orders` and the group `billing` that gets deep into its handler. */
export function plausibleRequests(
  { receiptHandle, transactionId, recallHandle } = NOTHING_KNOWN,
  messageId = 'id',
) {
  const held = { group, topic, receiptHandle, messageId };
  const systemProperties = {
    messageId,
    messageType: 2,
    messageGroup: 'k',
    tag: 't',
    keys: ['a'],
    bodyEncoding: 1,
    bornTimestamp: time,
  };
  return {
    QueryRoute: { topic, endpoints },
    QueryAssignment: { topic, group, endpoints },
    Telemetry: { settings: consumerSettings },
    Heartbeat: { group, clientType: v2.ClientType.PUSH_CONSUMER },
    NotifyClientTermination: { group },
    SendMessage: {
      messages: [{ topic, userProperties: { a: 'b' }, systemProperties, body: Buffer.from('body') }],
    },
    EndTransaction: { topic, messageId, transactionId, resolution: 1, source: 1 },
    RecallMessage: { topic, recallHandle },
    ReceiveMessage: {
      group,
      messageQueue,
      filterExpression: { type: 1, expression: '*' },
      batchSize: 2,
      autoRenew: true,
      longPollingTimeout: time,
      attemptId: messageId,
    },
    AckMessage: { group, topic, entries: [{ messageId, receiptHandle }] },
    ChangeInvisibleDuration: { ...held, invisibleDuration: { seconds: 30, nanos: 0 }, suspend: false },
    ForwardMessageToDeadLetterQueue: { ...held, deliveryAttempt: 1, maxDeliveryAttempts: 1 },
    PullMessage: { group, messageQueue },
    GetOffset: { group, messageQueue },
    UpdateOffset: { group, messageQueue },
    QueryOffset: { messageQueue },
    SyncLiteSubscription: { group, topic },
  } satisfies Record<MethodName, object>;
}
