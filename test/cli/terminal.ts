import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished } from 'vitest';
import { CLI } from '../support/broker-process.ts';

export const CTRL_C = '\x03';
export const CTRL_D = '\x04';

/** Starts the built command line on a pseudo-terminal, which util-linux's `script` provides. */
export function startOnTerminal(nameServer, ...args) {
  const words = [process.execPath, CLI, ...args].map((word) => `'${word.replaceAll("'", `'\\''`)}'`);
  const child = spawn(
    'script',
    ['--quiet', '--return', '--command', `exec ${words.join(' ')}`, '/dev/null'],
    {
      env: { PATH: process.env.PATH, NAMESRV_ADDR: nameServer },
    },
  );
  onTestFinished(() => void child.kill('SIGKILL'));
  let screen = '';
  child.stdout.setEncoding('utf8').on('data', (text) => (screen += text.replaceAll('\r', '')));
  const ended = once(child, 'close').then(([status]) => ({ status, screen }));
  let answered = 0;
  /** Waits for a question that has not been answered, and gives all that is on the screen. */
  const question = async () => {
    await expect.poll(() => screen.slice(answered), { timeout: 20_000 }).toContain('[y/N] ');
    return screen;
  };
  /** Types at the next question. */
  const type = async (keys) => {
    answered = (await question()).length;
    child.stdin.write(keys);
  };
  return { ended, question, type, answer: (keys) => type(keys).then(() => ended) };
}
