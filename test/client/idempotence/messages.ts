import { ORIGIN, type ReceivedMessage, type TracedMessage } from '../../../src/client/message.ts';

/** A message of key `a`, stored and born at `atMs`, with what `idempotent` reads. */
export function messageAt(position: number, atMs = 0, changes: Partial<ReceivedMessage> = {}) {
  return {
    lane: 'log.1/:a',
    key: 'a',
    queue: { topic: 't', brokerName: 'b', queueId: 0 },
    position: BigInt(position),
    storedAt: new Date(atMs),
    bornAt: new Date(atMs),
    ...changes,
  } as ReceivedMessage;
}

/** As the broker stores it anew. */
export function copyOf(message: TracedMessage, position: number, atMs: number): TracedMessage {
  const origin = message[ORIGIN] ?? {
    position: Number(message.position),
    storedAtMs: message.storedAt.getTime(),
  };
  return { ...message, position: BigInt(position), storedAt: new Date(atMs), [ORIGIN]: origin };
}
