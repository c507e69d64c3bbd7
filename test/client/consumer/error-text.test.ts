import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, test } from 'vitest';
import { stage } from '../../support/stage.ts';

async function fetchFromClosedPort() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return fetch(`http://127.0.0.1:${port}`).catch((error) => error);
}

test('the broker keeps what a handler threw as text, with its causes', async () => {
  const circular = new Error('again');
  circular.cause = circular;
  const cases = {
    A: [await fetchFromClosedPort(), /^fetch failed: connect ECONNREFUSED 127\.0\.0\.1:\d+$/],
    B: [
      new AggregateError([new Error('no funds'), new Error('no card')]),
      /^AggregateError: no funds; no card$/,
    ],
    C: [
      { status: 503, message: 'busy', headers: { authorization: 'secret' } },
      /^{ status: 503, message: 'busy' }$/,
    ],
    D: [new Error('charge failed: timeout', { cause: new Error('timeout') }), /^charge failed: timeout$/],
    E: [circular, /^again$/],
    F: [new Error('charge failed', { cause: { status: 402 } }), /^charge failed: { status: 402 }$/],
  };
  const { send, consume, explain } = await stage();
  await consume('only', { retry: { maxAttempts: 1 } }, (_name, { key }) => {
    throw cases[key][0];
  });
  await send(Object.keys(cases).map((key) => `${key}1`));

  for (const [key, [, text]] of Object.entries(cases))
    await expect.poll(async () => (await explain(key)).lastError).toMatch(text);
});
