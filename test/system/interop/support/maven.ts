import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { Child, outputOf } from '../../../support/child.ts';
import { cached } from './cache.ts';

/** The releases of `rocketmq-client` and `rocketmq-tools` that the tests run. */
export const CLIENT_VERSIONS = ['4.9.8', '5.5.0'] as const;
export type ClientVersion = (typeof CLIENT_VERSIONS)[number];

/** The releases of `rocketmq-namesrv` and `rocketmq-broker` that the tests run. */
export const SERVER_VERSIONS = ['4.9.7', '5.5.0'] as const;
export type ServerVersion = (typeof SERVER_VERSIONS)[number];

/** The client release that goes with each server release. */
export const CLIENT_OF_SERVER: Record<ServerVersion, ClientVersion> = { '4.9.7': '4.9.8', '5.5.0': '5.5.0' };

const BUILD_CLASSPATH = 'org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath';

/** The jars of the stock Java client and of `mqadmin`. */
export function clientClassPath(version: ClientVersion): Promise<string[]> {
  return classPath([rocketMq('client', version), rocketMq('tools', version)]);
}

/** The jars of RocketMQ's name server and broker. */
export function serverClassPath(version: ServerVersion): Promise<string[]> {
  return classPath([
    rocketMq('namesrv', version),
    rocketMq('broker', version),
    rocketMq('client', CLIENT_OF_SERVER[version]),
    rocketMq('tools', CLIENT_OF_SERVER[version]),
  ]);
}

/** The jars of the proxy, which RocketMQ has from release 5. */
export function proxyClassPath(): Promise<string[]> {
  return classPath([rocketMq('proxy', '5.5.0')]);
}

/** Fetches artifacts (`group:name:version`) with their dependencies, and gives the paths of the jars. */
export async function classPath(artifacts: string[]): Promise<string[]> {
  const resolve = async () => {
    const dir = await cached('maven', artifacts, async (dir) => {
      await writeFile(join(dir, 'pom.xml'), pom(artifacts));
      const args = ['--batch-mode', '--quiet', BUILD_CLASSPATH, '-Dmdep.outputFile=classpath'];
      await outputOf(new Child('mvn', args, { cwd: dir }));
    });
    return { dir, jars: (await readFile(join(dir, 'classpath'), 'utf8')).split(delimiter) };
  };

  const { dir, jars } = await resolve();
  if (jars.every((jar) => existsSync(jar))) return jars;
  // The jars live in Maven's local repository, which has been emptied since.
  await rm(dir, { recursive: true, force: true });
  return (await resolve()).jars;
}

function rocketMq(name: string, version: string): string {
  return `org.apache.rocketmq:rocketmq-${name}:${version}`;
}

function pom(artifacts: string[]): string {
  const dependencies = artifacts.map((artifact) => {
    const [group, name, version] = artifact.split(':');
    return `<dependency><groupId>${group}</groupId><artifactId>${name}</artifactId><version>${version}</version></dependency>`;
  });
  return `<project>
<modelVersion>4.0.0</modelVersion>
<groupId>ordermq</groupId><artifactId>interop</artifactId><version>0</version>
<dependencies>${dependencies.join('\n')}</dependencies>
</project>`;
}
