import { join } from 'node:path';
import { expect, test } from 'vitest';
import { testFolder, testSetup } from './run.ts';

const fileWith = async (content) => join(await testFolder({ 'orders.json': content }), 'orders.json');
const stored = async (admin) => (await admin.listTopics())[0]?.messages ?? 0;

test('sends one message, which can be found by its id and by its key', async () => {
  const { json, ordermq } = await testSetup();
  const [{ id, position }] = await json(
    'send',
    'orders',
    'paid',
    '--key',
    'a',
    '--tag',
    't',
    '--property',
    'x=1=2',
  );
  const message = { id, position, key: 'a', tag: 't', body: 'paid', properties: { x: '1=2' } };
  expect(await json('message', 'find', 'orders', '--id', id)).toMatchObject([message]);
  expect((await ordermq('message', 'find', 'orders', '--key', 'a')).stdout).toContain(id);
  expect(await ordermq('message', 'find', 'orders', '--key', 'b')).toMatchObject({ status: 1, stdout: '' });
});

test("sends PowerShell's UTF-16 in order, with exact keys and bodies", async () => {
  const { admin, json } = await testSetup();
  const keys = ['9007199254740992', '9007199254740993'];
  const lines = Array.from({ length: 200 }, (_, n) => `{"id": ${keys[n % 2]}, "n": ${n}.50, "step": "支付"}`);
  const file = await fileWith(Buffer.from(`\ufeff${lines.join('\r\n')}\r\n\r\n`, 'utf16le'));

  const result = await json('send', 'orders', '--file', file, '--key-field', 'id', '--tag-field', 'step');
  expect(result).toEqual([{ topic: 'orders', sent: 200 }]);
  for (const key of keys) {
    const messages = await admin.findMessages({ topic: 'orders', key });
    expect(messages.map(({ body }) => body.toString())).toEqual(lines.filter((line) => line.includes(key)));
    expect(messages[0].tag).toBe('支付');
  }
});

test.for([
  ['{"id":', 'It is not valid JSON'],
  [`{"id":"${'k'.repeat(2000)}"}`, 'The key'],
])('stops at a bad line, and goes on from there with --skip (%#)', async ([badLine, problem]) => {
  const { admin, ordermq } = await testSetup();
  const send = async (third, ...flags) => {
    const file = await fileWith(`{"id":1}\n\n{"id":2}\n${third}\n{"id":4}\n`);
    return ordermq('send', 'orders', '--file', file, '--key-field', 'id', ...flags);
  };

  const { status, stderr } = await send(badLine);
  expect(status).toBe(1);
  expect(stderr).toContain(`line 4: ${problem}`);
  expect(stderr).toContain('2 messages were sent before it, and none after: go on with --skip 2');
  expect(await stored(admin)).toBe(2);

  expect(await send('{"id":3}', '--skip', '2')).toMatchObject({ status: 0 });
  expect(await stored(admin)).toBe(4);
});

test.for([
  ['', 'has no message to send'],
  ['{"id":"17"}\n{"id":"17 "}', 'At line 2, a key or tag starts or ends with a space'],
])('warns about a file that is probably a mistake: %j', async ([content, warning]) => {
  const { ordermq } = await testSetup();
  const outcome = await ordermq('send', 'orders', '--file', await fileWith(content), '--key-field', 'id');
  expect(outcome).toMatchObject({ status: 0, stderr: expect.stringContaining(warning) });
});

test('sends standard input as it comes, and says how far it got when interrupted', async () => {
  const { admin, launch } = await testSetup();
  const { child, ended } = launch('send', 'orders', '--file', '-', '--json');
  child.stdin.write('{"n":1}\n{"n":2}\n{"n"');
  await expect.poll(() => stored(admin)).toBe(2);
  child.kill('SIGINT');
  expect(await ended).toMatchObject({ status: 1, stdout: '{"topic":"orders","sent":2}\n' });
});

test("stops at the broker's refusal, though standard input stays open", async () => {
  const { launch } = await testSetup({ autoCreateTopics: false });
  const { child, ended } = launch('send', 'orders', '--file', '-');
  child.stdin.write('{"n":1}\n{"n":2}\n');
  expect(await ended).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/line 1: .*"orders".* 0 messages/),
  });
});

test('with dedup ids, a file or a message may be sent again', async () => {
  const { admin, json, ordermq } = await testSetup();
  const file = await fileWith('{"order":1,"event":7}\n{"order":2,"event":7}\n');
  const send = ['send', 'orders', '--file', file, '--key-field', 'order'];
  for (const duplicates of [0, 2])
    expect(await json(...send, '--dedup-id-field', 'event')).toEqual([
      { topic: 'orders', sent: 2, duplicates },
    ]);
  expect((await ordermq('send', 'orders', 'x', '--key', '1', '--dedup-id', '7')).stdout).toContain(
    'Not stored again',
  );
  expect((await ordermq(...send, '--dedup-id', '8')).stderr).toContain('use --dedup-id-field');
  expect(await stored(admin)).toBe(2);

  await json('topic', 'configure', 'orders', '--dedup-window', '1h');
  expect((await ordermq('topic', 'describe', 'orders')).stdout).toMatch(/Dedup window:? +3,600 s/);
});
