import { expect, test } from 'vitest';
import { testSetup } from './run.ts';

const topic = 'orders';
const sendMany = (producer, count) =>
  Promise.all(
    Array.from({ length: count }, (_, n) => producer.send({ topic, key: `k${n % 7}`, body: `${n}` })),
  );

test.for(['key', 'queue'])('--count acknowledges exactly what it printed, by %s', async (ordering) => {
  const { producer, json, subscription } = await testSetup();
  await sendMany(producer, 300);
  const consume = (count) => json('consume', topic, '--group', 'g', '--ordering', ordering, '--count', count);

  const first = await consume('123');
  expect(first).toHaveLength(123);
  expect(await subscription('g')).toMatchObject({ lag: 177, lanes: { failing: 0 } });

  const all = [...first, ...(await consume('177'))];
  const byKey = all.toSorted((a, b) => a.key.localeCompare(b.key)).map(({ body }) => Number(body));
  expect(byKey).toEqual([...Array(300).keys()].sort((a, b) => (a % 7) - (b % 7)));
  expect(all.filter(({ attempt }) => attempt !== 1)).toEqual([]);
  expect(first[0]).toMatchObject({ tag: null, offset: expect.any(Number), position: expect.any(String) });
});

test('a closed pipe ends it quietly, and what it could not print comes again as new', async () => {
  const { producer, launch, json } = await testSetup();
  await producer.send({ topic, key: 'a', body: 'seen' });
  const { child, output, ended } = launch('consume', topic, '--group', 'g');
  await expect.poll(() => output.stdout).toBe('a  seen\n');
  child.stdout.destroy();
  await producer.send({ topic, key: 'a', body: 'unseen' });

  expect(await ended).toMatchObject({ status: 0, stderr: 'There is no group "g", so this creates it.\n' });
  expect(await json('consume', topic, '--group', 'g', '--count', '1')).toMatchObject([
    { body: 'unseen', attempt: 1 },
  ]);
});

test('shows any bytes without letting them drive the terminal', async () => {
  const { producer, ordermq } = await testSetup();
  const text = 'a\x1b[2J\n\x9b\u202eb';
  await producer.send({ topic, key: text, tag: text, body: text });
  await producer.send({ topic, key: text, body: Buffer.from([0xff, 0]) });

  const escaped = String.raw`a\u001b[2J\n\u009b\u202eb`;
  const plain = await ordermq('consume', topic, '--group', 'g', '--count', '2');
  expect(plain.stdout).toBe(`${escaped}  [${escaped}]  ${escaped}\n${escaped}  base64:/wA=\n`);

  const { stdout } = await ordermq('consume', topic, '--group', 'h', '--count', '2', '--json');
  expect(stdout).toMatch(/^([ -~\ufffd]+\n){2}$/);
  const messages = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(messages).toMatchObject([{ key: text, body: text }, { bodyBase64: '/wA=' }]);
});

test('group describe shows why a mistyped tag gets nothing', async () => {
  const { producer, launch, ordermq, subscription } = await testSetup();
  const send = (i) => producer.send({ topic: 'Topic A', tag: 'TagA', body: `Hello RocketMQ ${i}` });
  await Promise.all([...Array(100).keys()].map(send));

  const { child, ended } = launch('consume', 'Topic A', '--group', 'Group A', '--tags', 'Tag A');
  await expect.poll(() => subscription('Group A')).toMatchObject({ filtered: 100 });
  child.kill('SIGTERM');
  expect(await ended).toMatchObject({
    status: 0,
    stdout: '',
    stderr: expect.stringContaining('name "Group A"'),
  });

  const { stdout } = await ordermq('group', 'describe', 'Group A');
  expect(stdout).toMatch(/Filtered out: +100\n/);
  expect(stdout).toMatch(/"TagA" +100\n/);
  expect(stdout).toContain('"Tag A" left out 100 messages. Did you mean "TagA"?');
});
