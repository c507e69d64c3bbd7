import type { Clock, Link } from '../../core/context.ts';
import { checkLimit } from '../../core/limits.ts';
import type { MessageRecord } from '../../model/message.ts';
import type { Access } from '../security/access.ts';

/** As in RocketMQ: four heartbeats. */
const SILENCE_MS_MAX = 120_000;

/** Asks whether a half message is to be committed. The answer comes as a decision, or never. */
export interface TransactionCheck {
  /** As it was sent, in the topic and the queue that it is bound for, and at the position where it is held. */
  readonly message: MessageRecord;
  readonly secret: number;
  readonly shard: string;
}

/** What the producers on one connection have said of themselves. */
export interface ConnectedProducer {
  readonly client: Link;
  readonly access: Access;
  readonly clientId: string | undefined;
  readonly groups: ReadonlySet<string>;
  /** For a protocol that has no producer groups. */
  readonly topics: ReadonlySet<string>;
  readonly language: string;
  readonly version: number;
  /** False if it was not sent, because the client is behind with its reading. */
  readonly check: (check: TransactionCheck) => boolean;
}

/** Who can be asked about a transaction, or be given a reply. Not stored: it ends with the connections. */
export class ConnectedProducers {
  readonly #clock: Clock;
  readonly #byClient = new Map<Link, ConnectedProducer>();
  readonly #byName = new Map<string, Set<ConnectedProducer>>();
  #nameCount = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  on(client: Link): ConnectedProducer | undefined {
    return this.#byClient.get(client);
  }

  ofGroup(group: string): ConnectedProducer[] {
    return this.#named(`group ${group}`);
  }

  ofTopic(topic: string): ConnectedProducer[] {
    return this.#named(`topic ${topic}`);
  }

  /** First the one that was last heard from, since a client that reconnects may leave a dead connection behind. */
  withClientId(clientId: string): ConnectedProducer[] {
    return this.#named(`id ${clientId}`).sort((a, b) => b.client.lastHeardMs - a.client.lastHeardMs);
  }

  groups(): string[] {
    const live = [...this.#byClient.values()].filter((producer) => this.#isLive(producer));
    return [...new Set(live.flatMap(({ groups }) => [...groups]))];
  }

  /** In place of what its connection said before. */
  set(producer: ConnectedProducer): void {
    const [names, before] = [namesOf(producer), this.on(producer.client)];
    const addedCount = names.length - (before ? namesOf(before).length : 0);
    checkLimit('names of connected producers', this.#nameCount + addedCount);
    this.delete(producer.client);
    this.#byClient.set(producer.client, producer);
    for (const name of names) this.#byName.set(name, (this.#byName.get(name) ?? new Set()).add(producer));
    this.#nameCount += names.length;
  }

  delete(client: Link): void {
    const producer = this.on(client);
    if (!producer) return;
    this.#byClient.delete(client);
    for (const name of namesOf(producer)) {
      const namesakes = this.#byName.get(name)!;
      namesakes.delete(producer);
      if (namesakes.size === 0) this.#byName.delete(name);
      this.#nameCount--;
    }
  }

  dropClosed(): void {
    for (const client of this.#byClient.keys()) if (!client.isOpen) this.delete(client);
  }

  #named(name: string): ConnectedProducer[] {
    return [...(this.#byName.get(name) ?? [])].filter((producer) => this.#isLive(producer));
  }

  #isLive({ client }: ConnectedProducer): boolean {
    return client.isOpen && this.#clock.steadyMs() - client.lastHeardMs < SILENCE_MS_MAX;
  }
}

function namesOf({ clientId, groups, topics }: ConnectedProducer): string[] {
  return [
    ...(clientId === undefined ? [] : [`id ${clientId}`]),
    ...[...groups].map((group) => `group ${group}`),
    ...[...topics].map((topic) => `topic ${topic}`),
  ];
}
