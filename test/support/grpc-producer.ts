import { randomUUID } from 'node:crypto';
import { v2 } from '../../src/protocol/grpc/generated/rocketmq.js';
import { grpcClient, type GrpcClientOptions } from './grpc-client.ts';

export const HALF = { messageType: v2.MessageType.TRANSACTION };
export const { COMMIT, ROLLBACK } = v2.TransactionResolution;

/** A producer that speaks gRPC call by call, and repeats nothing by itself. */
export function grpcProducer(address: string, options: GrpcClientOptions & { topic?: v2.IResource } = {}) {
  const { topic = { name: 'orders' } } = options;
  const client = grpcClient(address, options);
  const message = (body: string | Buffer, system: v2.ISystemProperties = {}, userProperties = {}) => ({
    topic,
    body: Buffer.from(body),
    userProperties,
    systemProperties: { messageId: randomUUID(), ...system },
  });
  const sendAll = (...messages: v2.IMessage[]) => client.call('SendMessage', { messages });
  /** Throws unless it is taken. */
  const sendOne = async (one: v2.IMessage) => {
    const { status, entries } = await sendAll(one);
    if (status!.code !== v2.Code.OK) throw new Error(`${status!.code} ${status!.message}`);
    return entries[0]!;
  };
  return {
    client,
    message,
    sendAll,
    sendOne,
    send: (...args: Parameters<typeof message>) => sendOne(message(...args)),
    end: async ({ transactionId }: { transactionId?: string | null }, resolution: v2.TransactionResolution) =>
      (await client.call('EndTransaction', { topic, transactionId, resolution })).status!.code,
    recall: ({ recallHandle }: v2.ISendResultEntry) => client.call('RecallMessage', { topic, recallHandle }),

    /** Opens its Telemetry stream, and resolves to a way to wait for each check. */
    async listen(topics = [topic]) {
      const stream = client.telemetry({ clientType: v2.ClientType.PRODUCER, publishing: { topics } });
      await stream.next();
      return async () => (await stream.next())!.recoverOrphanedTransactionCommand!;
    },
  };
}
