import { EventEmitter } from 'node:events';
import type { Child } from '../../../support/child.ts';
import { startJava, type JavaOptions } from './java.ts';

/** Sends commands to a program that serves them as `Commands.java` does, and emits each event under its channel. */
export class Commands extends EventEmitter {
  readonly child: Child;
  readonly #waiting = new Map<number, { resolve(result: any): void; reject(error: Error): void }>();
  #nextId = 0;
  #ended = false;

  /** The name server is a system property, so that no client in the JVM can be without one. */
  static async start(options: JavaOptions & { nameServer?: string }): Promise<Commands> {
    const properties = {
      ...(options.nameServer && { 'rocketmq.namesrv.addr': options.nameServer }),
      'rocketmq.client.logLevel': 'WARN',
      'rocketmq.log.level': 'WARN',
      ...options.properties,
    };
    return new Commands(await startJava({ ...options, properties }));
  }

  constructor(child: Child) {
    super();
    this.child = child;
    child.on('line', (line) => this.#receive(line));
    void child.exited.then(() => {
      this.#ended = true;
      for (const caller of this.#waiting.values()) caller.reject(child.failure('ended during a command'));
    });
  }

  call<Result = void>(command: string, args: object = {}): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.child.failure(`ended before "${command}"`);
      const id = this.#nextId++;
      this.#waiting.set(id, { resolve, reject });
      this.child.writeLine(JSON.stringify({ id, command, arguments: args }));
    });
  }

  #receive(line: string): void {
    // The JVM prints its own warnings here too, and a kill may cut the last line short.
    let parsed;
    try {
      parsed = JSON.parse(line);
    } catch {
      return;
    }
    const { id, result, error, channel, event } = parsed;
    if (channel !== undefined) return void this.emit(channel, event);
    const caller = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (error === undefined) caller?.resolve(result);
    else caller?.reject(new Error(error));
  }
}
