// Starts programs that use RocketMQ 5's gRPC clients. Node's is a development dependency, in package.json.
import { mkdtemp, rm } from 'node:fs/promises';
import { networkInterfaces, tmpdir } from 'node:os';
import { join } from 'node:path';
import { Child } from '../../../support/child.ts';
import { compileJava } from './java.ts';
import { classPath, clientClassPath } from './maven.ts';
import type { NetworkNamespace } from './network-namespace.ts';
import { pythonWith } from './python.ts';

export const JAVA_CLIENT = 'org.apache.rocketmq:rocketmq-client-java:5.2.2';
export const PYTHON_CLIENT = 'rocketmq-python-client==5.1.2';

export const grpcPython = () => pythonWith(PYTHON_CLIENT);

/** The client's jar, and the `Commands` of the remoting clients' driver with the library that it needs. */
export async function grpcClassPath(): Promise<string[]> {
  const [commands] = await compileJava('driver', await clientClassPath('5.5.0'));
  return [...(await classPath([JAVA_CLIENT, 'com.alibaba:fastjson:1.2.83'])), commands];
}

/** With a temporary home, which takes the client's logs. */
export async function startScript(interpreter: string, script: string, namespace?: NetworkNamespace) {
  // Python's client finds its own address by routing to a public one.
  if (Object.keys(networkInterfaces()).join() !== 'lo')
    throw new Error('The gRPC clients run only where there is nothing but loopback: see loopback-pool.ts');
  const homeDir = await mkdtemp(join(tmpdir(), 'ordermq-grpc-'));
  const options = { cwd: homeDir, env: { PATH: process.env.PATH, HOME: homeDir, PYTHONUNBUFFERED: '1' } };
  const child = namespace?.start(interpreter, [script], options) ?? new Child(interpreter, [script], options);
  void child.exited.then(() => rm(homeDir, { recursive: true, force: true }));
  return child;
}
