import { LRUCache } from 'lru-cache';
import type { KnownClient } from './known-clients.ts';

interface SentReply {
  readonly secret: number;
  readonly attemptId: string | undefined;
  /** Those that the client had then. */
  readonly connections: readonly unknown[];
}

/** A push consumer has one receive at a time for each queue, and so one reply to be heard of. */
const REPLIES_MAX = 8;
const QUEUES_MAX = 10_000;

const byClient = new WeakMap<KnownClient, LRUCache<string, SentReplies>>();

/**
 * The replies that one queue of a push consumer was sent, until its shard knows that they arrived. A client that
 * loses a reply has either lost its connection, or given up waiting, and then it repeats the attempt id.
 */
export class SentReplies {
  readonly #client: KnownClient;
  #replies: SentReply[] = [];

  private constructor(client: KnownClient) {
    this.#client = client;
  }

  static of(client: KnownClient, queue: readonly string[]): SentReplies {
    if (!byClient.has(client))
      byClient.set(client, new LRUCache({ maxSize: QUEUES_MAX, sizeCalculation: () => 1 }));
    const queues = byClient.get(client)!;
    const name = queue.join(' ');
    if (!queues.has(name)) queues.set(name, new SentReplies(client));
    return queues.get(name)!;
  }

  add(secret: number, attemptId: string | undefined): void {
    const reply = { secret, attemptId, connections: [...this.#client.connections] };
    this.#replies = [...this.#replies, reply].slice(-REPLIES_MAX);
  }

  /** The secrets of those that a new receive shows to have arrived. */
  arrivedBefore(attemptId: string | undefined): number[] {
    const now = [...this.#client.connections];
    this.#replies = this.#replies.filter(
      (reply) =>
        (attemptId === undefined || reply.attemptId !== attemptId) &&
        now.every((connection) => reply.connections.includes(connection)),
    );
    return this.#replies.map(({ secret }) => secret);
  }

  forget(secrets: readonly number[]): void {
    this.#replies = this.#replies.filter(({ secret }) => !secrets.includes(secret));
  }
}
