import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import type { Child } from '../../../support/child.ts';
import { Commands } from './commands.ts';
import { grpcClassPath, grpcPython, startScript } from './grpc-programs.ts';
import { compileJava, startJava } from './java.ts';
import type { NetworkNamespace } from './network-namespace.ts';

export const LANGUAGES = ['Java', 'Node', 'Python'] as const;
export type Language = (typeof LANGUAGES)[number];

const pathOf = (script: string) => fileURLToPath(new URL(script, import.meta.url));

const DRIVERS: Record<Language, (namespace?: NetworkNamespace) => Promise<Child>> = {
  Java: async (namespace) =>
    startJava({
      classPath: await compileJava('grpc', await grpcClassPath()),
      mainClass: 'GrpcDriver',
      namespace,
    }),
  Node: (namespace) => startScript(process.execPath, pathOf('../node/grpc-driver.js'), namespace),
  Python: async (namespace) => startScript(await grpcPython(), pathOf('../python/grpc_driver.py'), namespace),
};

export interface Place {
  /** Addresses, with `;` between them. */
  endpoints: string;
  topic: string;
  credentials?: { accessKey: string; secretKey: string };
}

export interface Subscription extends Place {
  group: string;
  tags?: string;
  sql?: string;
  /** How long a simple consumer polls. Java has no default, and this one is Python's: 20 s. */
  awaitMs?: number;
}

export interface GrpcMessage {
  body: string;
  /** The message group. */
  key?: string;
  tag?: string;
  properties?: Record<string, string>;
  deliverAtMs?: number;
  /** Sends it as a half message, and then does this. */
  transaction?: 'commit' | 'rollback' | 'leave open';
}

export interface GrpcReceived extends Pick<GrpcMessage, 'body' | 'key' | 'tag' | 'properties'> {
  id: string;
  attempt: number;
}

/** To throw is to fail the attempt. */
export type Listener = (message: GrpcReceived) => unknown;
export type Checker = (message: GrpcReceived) => 'commit' | 'rollback' | 'unknown';

/** Python's push consumer passes over a route query that is late, and then misses its settings. */
const TIMED_OUT = /deadline.exceeded|TimeoutException|failed to receive initial settings/i;

/** A call has 3 s by default, which a busy machine can take to load a client's classes. */
export async function patiently<Result>(call: () => Promise<Result>): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call();
    } catch (error) {
      if (attempt === 10 || !TIMED_OUT.test(String(error))) throw error;
    }
  }
}

export type GrpcClients = Awaited<ReturnType<typeof startGrpcClients>>;

/**
 * Starts one process in which a test can run any number of unmodified clients, at their default settings.
 * The drivers hold no logic: a listener or a checker asks the test, and waits for its `answer`.
 */
export async function startGrpcClients(language: Language, namespace?: NetworkNamespace) {
  const commands = new Commands(await DRIVERS[language](namespace));
  let isRunning = true;
  void commands.child.exited.then(() => (isRunning = false));

  async function start(command: string, options: Place, ask?: (message: GrpcReceived) => Promise<string>) {
    const name = randomUUID();
    commands.on(name, async ({ ticket, message }) => {
      const answer = await ask!(message);
      await commands.call('answer', { ticket, answer }).catch(() => {});
    });
    await patiently(() => commands.call(command, { name, ...options }));
    return {
      call: <Result>(command: string, args = {}) => commands.call<Result>(command, { name, ...args }),
      close: () => commands.call('close', { name }),
    };
  }

  const filtered = ({ tags = '*', sql, ...rest }: Subscription) => ({
    ...rest,
    filter: sql ?? tags,
    isSql: !!sql,
  });
  const outcomeOf = (listener: Listener) => async (message: GrpcReceived) => {
    try {
      await listener(message);
      return 'success';
    } catch {
      return 'failure';
    }
  };

  async function simpleConsumer(subscription: Subscription) {
    const { call, close } = await start('startSimpleConsumer', {
      awaitMs: 20_000,
      ...filtered(subscription),
    });
    return {
      receive: (invisibleMs = 30_000) => call<GrpcReceived[]>('receive', { max: 32, invisibleMs }),
      ack: ({ id }: GrpcReceived) => call('ack', { id }),
      changeInvisible: ({ id }: GrpcReceived, invisibleMs: number) =>
        call('changeInvisible', { id, invisibleMs }),
      close,
    };
  }

  return {
    language,
    simpleConsumer,

    async producer(place: Place, checker: Checker = () => 'unknown') {
      const { topic } = place;
      const { call, close } = await start('startProducer', place, async (message) => checker(message));
      return {
        send: (message: GrpcMessage) =>
          call<{ id: string; recallHandle?: string }>('send', { topic, properties: {}, ...message }),
        recall: (handle: string) => call('recall', { topic, handle }),
        close,
      };
    },

    /** A `PushConsumer`, or a `SimpleConsumer` in the usual loop: receive, handle, ack, and go on after an error. */
    async consume(kind: 'push' | 'simple', subscription: Subscription, listener: Listener) {
      const handle = outcomeOf(listener);
      if (kind === 'push')
        return { close: (await start('startPushConsumer', filtered(subscription), handle)).close };
      const consumer = await simpleConsumer(subscription);
      let isOpen = true;
      const settle = async (message: GrpcReceived) =>
        (await handle(message)) === 'success' && consumer.ack(message);
      void (async () => {
        while (isOpen && isRunning)
          await consumer
            .receive()
            .then((messages) => Promise.all(messages.map(settle)))
            .catch(() => sleep(200));
      })();
      return { close: () => ((isOpen = false), consumer.close()) };
    },

    signal: (signal: NodeJS.Signals) => commands.child.signal(signal),
    /** SIGKILL: no client says goodbye. */
    kill: () => commands.child.kill(),
  };
}

/** A process for each language. */
export async function startAllGrpcClients(namespace?: NetworkNamespace) {
  const all = await Promise.all(LANGUAGES.map((language) => startGrpcClients(language, namespace)));
  return {
    ...(Object.fromEntries(all.map((clients) => [clients.language, clients])) as Record<
      Language,
      GrpcClients
    >),
    kill: () => Promise.all(all.map((clients) => clients.kill())),
  };
}
