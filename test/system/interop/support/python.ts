import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Child, outputOf } from '../../../support/child.ts';
import { cached } from './cache.ts';

const PACKAGE = 'rocketmq==0.4.4';
const DRIVER = fileURLToPath(new URL('../python/driver.py', import.meta.url));

interface Plan {
  nameServer: string;
  topic: string;
  credentials?: { accessKey: string; secretKey: string };
}

/** By default it waits for the answer. With `orderId`, it goes to the queue `orderId % queues`. */
export type PythonSend = ({ body: string } | { batch: string[] }) & {
  tag?: string;
  orderId?: number;
  oneway?: boolean;
  delayLevel?: number;
};

export interface PythonConsumerPlan extends Plan {
  group: string;
  tags?: string;
  orderly?: boolean;
  broadcasting?: boolean;
  /** The bodies whose first attempt fails. */
  failOnce?: string[];
}

export interface PythonReceived {
  body: string;
  tag: string;
  queueId: number;
  retries: number;
}

/** Sends one after another, and gives the status of each send that has one. */
export function pythonProduce(plan: Plan & { sends: PythonSend[] }): Promise<string[]> {
  return run('produce', plan);
}

/** Reads every queue from its beginning with a `PullConsumer`. */
export function pythonPull(plan: Plan & { group: string; tags?: string }): Promise<PythonReceived[]> {
  return run('pull', plan);
}

/** A `PushConsumer` in a process of its own. `attempts` grows with each call of its callback. */
export async function pythonConsumer(plan: PythonConsumerPlan) {
  const child = await start('consume', plan);
  const attempts: PythonReceived[] = [];
  child.on('line', (line) => attempts.push(JSON.parse(line)));
  return {
    attempts,
    bodies: () => attempts.map(({ body }) => body),
    async close() {
      child.writeLine('');
      await outputOf(child);
    },
    [Symbol.asyncDispose]: () => child.kill(),
  };
}

async function run(command: string, plan: Plan) {
  const output = await outputOf(await start(command, plan));
  return JSON.parse(`[${output.replaceAll('\n', ',')}]`);
}

/** It has a host name of its own to set, and a temporary home for the client's logs and offsets. */
async function start(command: string, plan: Plan): Promise<Child> {
  const python = await pythonWith(PACKAGE);
  const homeDir = await mkdtemp(join(tmpdir(), 'ordermq-python-'));
  const options = { cwd: homeDir, env: { PATH: process.env.PATH, HOME: homeDir } };
  const child = new Child('unshare', ['-ru', python, DRIVER, command, JSON.stringify(plan)], options);
  void child.exited.then(() => rm(homeDir, { recursive: true, force: true }));
  return child;
}

/** The interpreter of a virtual environment that has this package. */
export async function pythonWith(requirement: string): Promise<string> {
  const venv = await cached('python', [requirement], async (dir) => {
    await outputOf(new Child('python3', ['-m', 'venv', dir]));
    await outputOf(
      new Child(join(dir, 'bin/python'), ['-m', 'pip', 'install', '--only-binary=:all:', requirement]),
    );
  });
  return join(venv, 'bin/python');
}
