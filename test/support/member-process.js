// A group member for tests to kill and freeze. It prints "start A1 1" for each attempt, and closes when a line
// says so. It loads the built package: run `npm run build` after changing src.
import { writeSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { PushConsumer } from '../../dist/index.js';

const { options, holdAt, crashAt, computeMs, waitAfterMs, batch } = JSON.parse(process.argv[2]);
const print = (line) => writeSync(1, `${line}\n`);
const commands = createInterface(process.stdin);
const command = (name) => new Promise((resolve) => commands.on('line', (line) => line === name && resolve()));
const [released, closed] = [command('release'), command('close')];

const consumer = new PushConsumer({ ...options, onError: ({ code }) => print(`error ${code}`) });
async function handle({ body, attempt }, { signal }) {
  const name = body.toString();
  print(`start ${name} ${attempt}`);
  if (name === crashAt) process.kill(process.pid, 'SIGKILL');
  if (computeMs) {
    await sleep(5);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, computeMs);
    if (waitAfterMs) await sleep(waitAfterMs);
  }
  if (name !== holdAt) return;
  signal.addEventListener('abort', () => print(`aborted ${name}`));
  await released;
}
async function handleAll(messages, context) {
  for (const message of messages) await handle(message, context);
}
await (batch ? consumer.startBatch(handleAll, batch) : consumer.start(handle));
print('ready');

await closed;
await consumer.close();
process.stdin.destroy();
