import { spawn } from 'node:child_process';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';

const SESSION = new URL('../../dist/cli/session.js', import.meta.url).href;

/** Gets one Ctrl-C twice, as under npx, and then never finishes stopping. */
const SLOW_TO_STOP = `
  import { Session, whenAborted } from ${JSON.stringify(SESSION)};
  setInterval(() => {}, 1000);
  const interruption = new Session({}).interruption();
  process.kill(process.pid, 'SIGINT');
  await whenAborted(interruption);
  process.kill(process.pid, 'SIGINT');
  console.log('still stopping');
  setInterval(() => process.kill(process.pid, 'SIGTERM'), 100);
`;

test('the echo of a signal lets a command stop cleanly, and a later signal ends it', async () => {
  const child = spawn(process.execPath, ['--input-type=module', '--eval', SLOW_TO_STOP]);
  onTestFinished(() => void child.kill('SIGKILL'));
  expect(await text(child.stdout)).toBe('still stopping\n');
  await expect.poll(() => child.signalCode).toBe('SIGTERM');
});
