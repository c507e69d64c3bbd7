// How `serve` ends where signals are unusual: on a terminal that closes, and as a container's first process.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { temporaryFolder } from '../../support/broker.ts';
import { CLI } from '../../support/broker-process.ts';
import { Child } from '../../support/child.ts';

const PATIENCE = { timeout: 20_000 };

/** A broker that is a job of a shell on a pseudo-terminal. `onHangUp` is what that shell does when it closes. */
async function serveOnTerminal(onHangUp) {
  const cwd = await temporaryFolder();
  const shell = `
    "$NODE" "$CLI" serve --port 0 --http-port off 2>log & job=$!
    echo $job >pid; trap '${onHangUp}' HUP
    until wait $job; status=$?; [ $status != 129 ]; do :; done; echo $status >status`;
  const env = { PATH: process.env.PATH, SHELL: '/bin/sh', NODE: process.execPath, CLI };
  const terminal = new Child('script', ['--quiet', '--command', shell, '/dev/null'], { cwd, env });
  await terminal.waitForLine(/is ready/);
  const read = (name) => readFile(join(cwd, name), 'utf8').catch(() => undefined);
  const pid = Number(await read('pid'));
  onTestFinished(async () => {
    if ((await read('status')) === undefined) process.kill(pid, 'SIGKILL');
    await expect.poll(() => read('status'), PATIENCE).toBeTruthy();
    await terminal.kill();
  });
  const reload = async () => {
    const before = await read('log');
    process.kill(pid, 'SIGHUP');
    await expect.poll(async () => (await read('log')).slice(before.length), PATIENCE).toContain('reload');
  };
  return { close: () => terminal.kill(), status: () => read('status'), reload };
}

test('a broker stops cleanly when its terminal closes, and not at a reload before that', async () => {
  const broker = await serveOnTerminal('kill -HUP $job');
  await broker.reload();
  await sleep(1000);
  expect(await broker.status()).toBeUndefined();
  await broker.close();
  await expect.poll(broker.status, PATIENCE).toBe('0\n');
});

test('a job that was disowned outlives its terminal, and a later SIGHUP only reloads it', async () => {
  const broker = await serveOnTerminal(':');
  await broker.close();
  await sleep(4000);
  await broker.reload();
  await sleep(1000);
  expect(await broker.status()).toBeUndefined();
});

test('as the first process of a container, a broker that is still starting ends at SIGTERM', async () => {
  const silentNats = createServer().listen(0, '127.0.0.1');
  await once(silentNats, 'listening');
  onTestFinished(() => void silentNats.close());
  const nats = `127.0.0.1:${(silentNats.address() as AddressInfo).port}`;
  const serve = [process.execPath, CLI, 'serve', '--port', '0', '--nats', nats];
  await using container = new Child('unshare', ['-rp', '--kill-child', ...serve], {
    cwd: await temporaryFolder(),
  });
  await once(silentNats, 'connection');
  const first = await readFile(`/proc/${container.pid}/task/${container.pid}/children`, 'utf8');
  process.kill(Number.parseInt(first), 'SIGTERM');
  expect(await container.exited).toBe(143);
});
