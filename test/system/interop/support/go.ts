import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Child, outputOf } from '../../../support/child.ts';
import { cached, sourcesIn } from './cache.ts';

const MODULE_DIR = fileURLToPath(new URL('../go', import.meta.url));

/** The names of the tests in `test/system/interop/go` that need no operator. */
export async function listGoScenarios(): Promise<string[]> {
  const names = await outputOf(new Child(await testProgram(), ['-test.list', '.']));
  return names.split('\n').filter((name) => !name.startsWith('TestOperated'));
}

/** Runs one of them, and gives its report. Fails with that report if the test does. */
export async function runGoScenario(
  name: string,
  nameServer: string,
  brokerAddress: string,
): Promise<string> {
  const homeDir = await mkdtemp(join(tmpdir(), 'ordermq-go-'));
  const env = {
    HOME: homeDir,
    NAMESRV_ADDR: nameServer,
    BROKER_ADDR: brokerAddress,
    ROCKETMQ_GO_LOG_LEVEL: 'warn',
  };
  try {
    const args = ['-test.v', '-test.timeout=3m', `-test.run=^${name}$`];
    return await outputOf(new Child(await testProgram(), args, { cwd: homeDir, env }));
  } finally {
    await rm(homeDir, { recursive: true, force: true });
  }
}

async function testProgram(): Promise<string> {
  const { texts } = await sourcesIn(MODULE_DIR);
  const dir = await cached('go', texts, (dir) =>
    outputOf(new Child('go', ['test', '-c', '-o', join(dir, 'scenarios')], { cwd: MODULE_DIR })),
  );
  return join(dir, 'scenarios');
}
