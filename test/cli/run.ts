import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { Admin, Producer, PushConsumer } from '../../src/index.ts';
import { temporaryFolder, testBroker } from '../support/broker.ts';
import { CLI } from '../support/broker-process.ts';

/** Starts the built command line. `ended` gives its exit status and output. */
export function start(args, { env, cwd } = {}) {
  const child = spawn(process.execPath, [CLI, ...args], { cwd, env: { PATH: process.env.PATH, ...env } });
  onTestFinished(() => void child.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'])
    child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  const ended = once(child, 'close').then(([status]) => ({ status, ...output }));
  return { child, output, ended };
}

export function run(args, options) {
  return start(args, options).ended;
}

/** A broker, clients for it, and the command line pointed at it. */
export async function testSetup(brokerOptions) {
  const { address: nameServer } = await testBroker(brokerOptions);
  const admin = new Admin({ nameServer });
  const producer = new Producer({ nameServer });
  onTestFinished(() => Promise.all([admin.close(), producer.close()]));
  const launch = (...args) => start(args, { env: { NAMESRV_ADDR: nameServer } });
  const ordermq = (...args) => launch(...args).ended;
  return {
    nameServer,
    admin,
    producer,
    launch,
    ordermq,
    /** The values that a command prints with `--json`. It must succeed. */
    json: async (...args) => {
      const { status, stdout, stderr } = await ordermq(...args, '--json');
      if (status !== 0) throw new Error(`Exit status ${status}: ${stderr}`);
      return stdout
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    },
    consume: async (options, handler) => {
      const consumer = new PushConsumer({ nameServer, onNotice() {}, ...options });
      onTestFinished(() => consumer.close());
      await consumer.start(handler);
      return consumer;
    },
    subscription: async (group) => (await admin.describeGroup(group)).topics[0],
  };
}

/** A folder with these files, which is deleted after the test. */
export async function testFolder(files = {}) {
  const dir = await temporaryFolder();
  for (const [name, content] of Object.entries(files)) await writeFile(join(dir, name), content);
  return dir;
}
