import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Commands } from './commands.ts';
import { compileJava, writeLogConfig } from './java.ts';
import { classPath, CLIENT_VERSIONS, clientClassPath, type ClientVersion } from './maven.ts';

const TEST_LIBRARIES = ['org.assertj:assertj-core:3.27.3', 'org.awaitility:awaitility:4.2.2'];

/** A method in `java/scenarios`, as `Scenario.java` describes it. */
export interface Scenario {
  id: string;
  title: string;
  needsVersion5: boolean;
  ordermqOnly: boolean;
}

export interface ScenarioSuite {
  list(): Promise<Scenario[]>;
  /** Fails with the Java stack trace if the scenario does. */
  run(scenario: Scenario): Promise<'passed'>;
  close(): Promise<void>;
}

export async function listJavaScenarios(): Promise<Scenario[]> {
  const suite = await startScenarioSuite(CLIENT_VERSIONS[0]);
  return suite.list().finally(() => suite.close());
}

/** Starts the JVM that runs the Java scenarios. Listing them needs no name server. */
export async function startScenarioSuite(
  version: ClientVersion,
  nameServer?: string,
): Promise<ScenarioSuite> {
  const driver = await compileJava('driver', await clientClassPath(version));
  const scenarios = await compileJava('scenarios', [...driver, ...(await classPath(TEST_LIBRARIES))]);
  const homeDir = await mkdtemp(join(tmpdir(), 'ordermq-scenarios-'));
  await writeLogConfig(homeDir, 'tools');
  const commands = await Commands.start({
    classPath: scenarios,
    mainClass: 'Suite',
    homeDir,
    nameServer,
    heapMb: 512,
  });
  return {
    list: () => commands.call('list'),
    run: ({ id }) => commands.call('run', { id }),
    async close() {
      await commands.child.kill();
      await rm(homeDir, { recursive: true, force: true });
    },
  };
}
