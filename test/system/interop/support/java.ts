import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { hostname, tmpdir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Child, outputOf } from '../../../support/child.ts';
import { cached, sourcesIn } from './cache.ts';
import { clientClassPath, type ClientVersion } from './maven.ts';
import type { NetworkNamespace } from './network-namespace.ts';

const SOURCES_DIR = fileURLToPath(new URL('../java', import.meta.url));

/** Favours a quick start and a small footprint over peak speed. */
export const LIGHT_JVM = ['-XX:+UseSerialGC', '-XX:TieredStopAtLevel=1', '-Xss512k'];

/** Compiles one folder, by default within `test/system/interop/java`, and gives `classPath` with the classes in front. */
export async function compileJava(folder: string, classPath: string[]): Promise<string[]> {
  const { paths, texts } = await sourcesIn(resolve(SOURCES_DIR, folder));
  const classes = await cached('javac', [...texts, ...classPath], (dir) => {
    const options = ['-encoding', 'UTF-8', '-proc:none', '-parameters', '-cp', classPath.join(delimiter)];
    return outputOf(new Child('javac', [...options, '-d', dir, ...paths]));
  });
  return [classes, ...classPath];
}

export interface JavaOptions {
  classPath: string[];
  mainClass: string;
  args?: string[];
  /** Takes logs, stores and local offsets. Default: a temporary folder that goes when the program ends. */
  homeDir?: string;
  heapMb?: number;
  /** Default: `LIGHT_JVM`. */
  jvmOptions?: string[];
  properties?: Record<string, string | number | boolean>;
  /** Default: this process's own network. */
  namespace?: NetworkNamespace;
}

/** Starts a JVM that resolves no host name but this machine's, and writes only inside its home folder. */
export async function startJava(options: JavaOptions): Promise<Child> {
  const { classPath, mainClass, args = [], heapMb = 256, jvmOptions = LIGHT_JVM } = options;
  const homeDir = options.homeDir ?? (await mkdtemp(join(tmpdir(), 'ordermq-java-')));
  // Given no name server, RocketMQ asks a public web address for one. With this file it cannot find that host.
  const hostsFile = join(homeDir, 'hosts');
  await writeFile(hostsFile, `127.0.0.1 localhost ${hostname()}\n`);

  const properties = {
    'user.home': homeDir,
    'java.io.tmpdir': homeDir,
    'rocketmq.home.dir': homeDir,
    'jdk.net.hosts.file': hostsFile,
    'java.net.preferIPv4Stack': true,
    'file.encoding': 'UTF-8',
    // The first connection includes loading Netty, which can take a busy machine more than the default 3 s.
    'com.rocketmq.remoting.client.connect.timeout': 20_000,
    ...options.properties,
  };
  const start = options.namespace?.start ?? ((command, args) => new Child(command, args, { cwd: homeDir }));
  const child = start('java', [
    `-Xmx${heapMb}m`,
    ...jvmOptions,
    ...Object.entries(properties).map(([name, value]) => `-D${name}=${value}`),
    '-cp',
    classPath.join(delimiter),
    mainClass,
    ...args,
  ]);
  if (options.homeDir === undefined)
    void child.exited.then(() => rm(homeDir, { recursive: true, force: true }));
  return child;
}

/** As `startJava`, for a program that never ends by itself: see `Launcher.java`. */
export async function startJavaServer(options: JavaOptions): Promise<Child> {
  const { classPath, mainClass, args = [], jvmOptions = LIGHT_JVM } = options;
  const opened = ['java.net', 'java.nio', 'sun.nio.ch', 'jdk.internal.ref', 'jdk.internal.misc'];
  return startJava({
    ...options,
    classPath: [...(await compileJava('launcher', [])), ...classPath],
    mainClass: 'Launcher',
    args: [mainClass, ...args],
    jvmOptions: [...jvmOptions, ...opened.map((name) => `--add-opens=java.base/${name}=ALL-UNNAMED`)],
  });
}

/** Runs one command of RocketMQ's `mqadmin`, and gives what it printed. */
export async function mqadmin(version: ClientVersion, nameServer: string, args: string[]): Promise<string> {
  const homeDir = await mkdtemp(join(tmpdir(), 'ordermq-mqadmin-'));
  try {
    await writeLogConfig(homeDir, 'tools');
    return await outputOf(
      await startJava({
        classPath: await clientClassPath(version),
        mainClass: 'org.apache.rocketmq.tools.command.MQAdminStartup',
        args: [...args, '-n', nameServer],
        homeDir,
      }),
    );
  } finally {
    await rm(homeDir, { recursive: true, force: true });
  }
}

/** RocketMQ 4 will not start without a logging configuration, and its jars hold none. */
export async function writeLogConfig(
  homeDir: string,
  program: 'namesrv' | 'broker' | 'tools',
): Promise<void> {
  await mkdir(join(homeDir, 'conf'), { recursive: true });
  await writeFile(
    join(homeDir, 'conf', `logback_${program}.xml`),
    `<configuration>
  <appender name="file" class="ch.qos.logback.core.FileAppender">
    <file>\${user.home}/logs/${program}.log</file>
    <encoder><pattern>%d %p %c - %m%n</pattern></encoder>
  </appender>
  <root level="WARN"><appender-ref ref="file"/></root>
</configuration>`,
  );
}
