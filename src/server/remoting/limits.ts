import { MIB } from '../../model/limits.ts';

/** What one connection may cost. At any of these it is not heard for a while, and loses nothing. */
export const PEER_LIMITS = {
  /** Of replies that it has yet to read. It gets no more messages at this, and is not heard at twice as much. */
  unsentBytes: 8 * MIB,
  /** Requests that are being worked on, whose replies are of unknown size; and, apart from those, pulls. */
  runningRequests: 32,
  /** How long its requests keep other clients waiting, once the one in hand is done. */
  turnMs: 20,
  /** Requests from the broker that it has yet to answer. Whoever would cause another is refused. */
  questions: 1024,
} as const;

/** What all connections together may cost. */
export const LISTENER_LIMITS = {
  connections: 20_000,
  /** One that has been silent for this long gives way to a new one. It is twice the longest wait for messages. */
  idleMs: 120_000,
  halfFrameBytes: 256 * MIB,
  /** From a frame's first byte to its last; also for the first byte on a TLS port, and for the handshake. */
  halfFrameMs: 60_000,
  unsentBytes: 512 * MIB,
  heldBytes: 512 * MIB,
};

export type ListenerLimits = Readonly<typeof LISTENER_LIMITS>;
