import { fileURLToPath } from 'node:url';
import { compileJava, startJava } from '../../test/system/interop/support/java.ts';
import {
  clientClassPath,
  CLIENT_OF_SERVER,
  SERVER_VERSIONS,
} from '../../test/system/interop/support/maven.ts';

export const ROCKETMQ_VERSION = SERVER_VERSIONS.at(-1)!;

/** One JVM of stock clients: see `Load.java`. */
export async function startJavaLoad(nameServer: string) {
  const sources = fileURLToPath(new URL('../java', import.meta.url));
  const child = await startJava({
    classPath: await compileJava(sources, await clientClassPath(CLIENT_OF_SERVER[ROCKETMQ_VERSION])),
    mainClass: 'Load',
    heapMb: 1024,
    jvmOptions: ['-XX:+UseParallelGC'],
    properties: { 'rocketmq.namesrv.addr': nameServer, 'rocketmq.log.level': 'WARN' },
  });
  return {
    async run(command: 'send' | 'batch' | 'drain' | 'latency', topic: string, ...numbers: number[]) {
      const answer = child.waitForLine(/^result /);
      child.writeLine([command, topic, ...numbers].join(' '));
      const [, rate, p99Ms] = (await answer).split(' ').map(Number);
      return { rate: rate!, p99Ms: p99Ms! };
    },
    [Symbol.asyncDispose]: () => child.kill(),
  };
}
