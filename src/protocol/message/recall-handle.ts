// Words with spaces between them, in URL-safe base64:  v1 | topic | shard | due time | message id | position | secret
// The first five are RocketMQ's, whose Java client reads the shard from them. The broker goes by the last two.
import { OrderMqError } from '../../model/errors.ts';
import type { Ticket } from '../../model/ticket.ts';

export interface RecallHandle {
  readonly topic: string;
  readonly shard: string;
  readonly dueAtMs: number;
  readonly messageId: string;
  readonly ticket: Ticket;
}

const LAYOUT = /^v1 [^ ]+ ([^ ]+) \d+ (.+) (\d{1,16}) (\d{1,15})$/s;

export function encodeRecallHandle({ topic, shard, dueAtMs, messageId, ticket }: RecallHandle): string {
  const words = ['v1', encodeURIComponent(topic), shard, dueAtMs, messageId, ticket.position, ticket.secret];
  return Buffer.from(words.join(' ')).toString('base64url');
}

export function decodeRecallHandle(handle: string): Pick<RecallHandle, 'shard' | 'messageId' | 'ticket'> {
  const match = LAYOUT.exec(Buffer.from(handle, 'base64url').toString());
  if (!match) throw new OrderMqError('INVALID_ARGUMENT', 'This is no recall handle that ordermq gave out');
  return {
    shard: match[1]!,
    messageId: match[2]!,
    ticket: { position: Number(match[3]), secret: Number(match[4]) },
  };
}
