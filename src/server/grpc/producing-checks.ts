// A shard asks about an open transaction through the node that has the producer's Telemetry stream.
import { OrderMqError } from '../../model/errors.ts';
import type { Ticket } from '../../model/ticket.ts';
import { v2 } from '../../protocol/grpc/generated/rocketmq.js';
import { toGrpcMessage } from '../../protocol/grpc/message.ts';
import { OK, Refusal } from '../../protocol/grpc/status.ts';
import { topicOf } from '../../protocol/grpc/values.ts';
import { decodeRecords } from '../../protocol/message/record-list.ts';
import { type CheckNotice, PRODUCER_TOPICS_MAX } from '../service/publish.ts';
import type { KnownClient } from './known-clients.ts';
import type { Call, ClientHooks } from './rpc.ts';

/** The topics of a producer's settings and of its half messages, each with the client's own name for it. */
const topicsByClient = new WeakMap<KnownClient, Map<string, v2.IResource>>();

export const PRODUCING_HOOKS: ClientHooks = {
  async onSettings(call) {
    takeChecksOf(call, call.client.settings?.publishing?.topics ?? []);
  },

  /** A shard's new leader has not heard of the producer. */
  async onHeartbeat(_, call) {
    announce(call);
  },

  onNotice(client, notice, body) {
    if (notice.type !== 'checkTransaction') return false;
    const { shard, secret } = notice as CheckNotice;
    const record = decodeRecords(body)[0]!;
    const topic = topicsByClient.get(client)?.get(record.topic);
    if (!topic) return false;
    const message = toGrpcMessage(record, topic, { queueOffset: undefined });
    const transactionId = encodeTransactionId(shard, { position: record.position, secret });
    return client.push({ status: OK, recoverOrphanedTransactionCommand: { message, transactionId } });
  },
};

/** From now on, the producer may be asked about the transactions of these topics. */
export function takeChecksOf(call: Call, resources: readonly v2.IResource[]): void {
  const known = topicsByClient.get(call.client) ?? new Map<string, v2.IResource>();
  const added = resources
    .map((resource) => [topicOf(resource), resource] as const)
    .filter(([topic]) => !known.has(topic));
  if (added.length === 0) return;
  const topics = new Map([...known, ...added]);
  if (topics.size > PRODUCER_TOPICS_MAX) {
    const problem = `A producer may name ${PRODUCER_TOPICS_MAX} topics in its settings and transactions`;
    throw new OrderMqError('LIMIT_EXCEEDED', problem);
  }
  topicsByClient.set(call.client, topics);
  announce(call);
}

/** Nothing waits for it, since a shard that is down must hold up no producer. The next heartbeat tries again. */
function announce({ node, client }: Call): void {
  const topics = [...(topicsByClient.get(client)?.keys() ?? [])];
  if (topics.length === 0) return;
  const report = (error: unknown): void =>
    node.logger.debug({ err: error, client: client.id }, 'A shard has not heard of a producer');
  try {
    for (const { name, isDown } of node.directory.shards())
      if (!isDown) client.caller.atShard(name, 'takeChecks', { topics }).catch(report);
  } catch (error) {
    report(error);
  }
}

export function encodeTransactionId(shard: string, { position, secret }: Ticket): string {
  return `${shard}:${position}:${secret}`;
}

export function decodeTransactionId(id: string): { shard: string; ticket: Ticket } {
  const match = /^(.+):(\d{1,16}):(\d{1,15})$/.exec(id);
  if (!match)
    throw new Refusal(v2.Code.INVALID_TRANSACTION_ID, 'This is no transaction id that ordermq gave out');
  return { shard: match[1]!, ticket: { position: Number(match[2]), secret: Number(match[3]) } };
}
