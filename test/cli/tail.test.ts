import { expect, test } from 'vitest';
import { didYouMean } from '../../src/cli/near-match.ts';
import { testSetup } from './run.ts';

const topic = 'orders';

test('tail prints what arrives, escaped, until Ctrl-C or until its pipe closes', async () => {
  const { admin, producer, launch } = await testSetup();
  await producer.send({ topic, key: 'a', body: 'old' });
  const [watched, piped] = [launch('tail', topic, '--key', 'a'), launch('tail', topic)];
  for (const { output } of [watched, piped]) await expect.poll(() => output.stderr).toContain('Waiting');
  piped.child.stdout.destroy();
  await producer.send({ topic, key: 'b', body: 'other' });
  await producer.send({ topic, key: 'a', body: '\x1b[2Jnew\n' });
  await expect.poll(() => watched.output.stdout).toBe('a  \\u001b[2Jnew\\n\n');
  watched.child.kill('SIGINT');
  const quiet = { status: 0, stderr: expect.stringMatching(/^Waiting[^\n]*\n$/) };
  expect(await Promise.all([watched.ended, piped.ended])).toMatchObject([quiet, quiet]);
  expect(await admin.listGroups()).toEqual([]);
});

test('no way of looking writes to the log, whatever is mistyped', async () => {
  const { admin, producer, ordermq, json } = await testSetup();
  for (const body of ['1', '2', '3']) await producer.send({ topic, key: 'a', body });
  const before = await admin.clusterStatus();
  const group = 'nobody';
  const [consumed, mistyped] = await Promise.all([
    json('consume', topic, '--count', '2'),
    ordermq('tail', 'odrers'),
    admin.describeTopic(topic),
    admin.findMessages({ topic, key: 'a' }),
    admin.resetGroup({ group, topic, to: 'first', dryRun: true }),
    Promise.allSettled([
      admin.describeGroup(group),
      admin.explainKey({ group, topic, key: 'a' }),
      admin.listKeys({ group, topic }),
      admin.listDeadLetters({ group }),
    ]),
  ]);
  expect(consumed).toMatchObject([{ body: '1' }, { body: '2' }]);
  expect(mistyped).toMatchObject({
    status: 1,
    stderr: 'error: There is no topic "odrers". Did you mean "orders"?\n',
  });
  expect(await admin.listGroups()).toEqual([]);
  expect(await admin.clusterStatus()).toEqual(before);
});

test('a command that fails for a mistyped group or topic names the near match', async () => {
  const { admin, ordermq } = await testSetup();
  await admin.createTopic(topic);
  await admin.resetGroup({ group: 'billing', topic, to: 'first' });
  const runs = await Promise.all([
    ordermq('key', 'list', topic, '--group', 'biling'),
    ordermq('topic', 'describe', 'Orders'),
    ordermq('group', 'delete', 'shipping'),
  ]);
  expect(runs).toMatchObject([
    { status: 1, stderr: 'error: There is no group "biling". Did you mean "billing"?\n' },
    { status: 1, stderr: 'error: There is no topic "Orders". Did you mean "orders"?\n' },
    { status: 1, stderr: 'error: There is no group "shipping"\n' },
  ]);
});

test('an interrupted bench leaves no topic and no group', async () => {
  const { admin, launch } = await testSetup();
  const { child, ended } = launch('bench', '--messages', '50', '--rate', '10');
  await expect.poll(async () => (await admin.listGroups()).length).toBe(3);
  child.kill('SIGINT');
  expect(await ended).toMatchObject({ status: 1, stderr: expect.stringContaining('Interrupted') });
  expect([await admin.listTopics(), await admin.listGroups()]).toEqual([[], []]);
});

test('group describe says when a group reads a topic that does not exist', async () => {
  const { admin, consume, ordermq } = await testSetup();
  await admin.createTopic(topic);
  await consume({ group: 'billing', topics: { order: '*', orders: '*' } }, () => {});
  expect((await ordermq('group', 'describe', 'billing')).stdout.match(/^Hint.*/gm)).toEqual([
    'Hint: The group reads "order", but there is no such topic. Did you mean "orders"?',
  ]);
});

test.each([
  ['biling', 'billing'],
  ['Billing ', 'billing'],
  ['blilling', 'billing'],
  ['shipping_eu', 'shipping-eu'],
  ['订丹', '订单'],
  ['audit', undefined],
  ['x', undefined],
])('the near match of %j is %j', (typed, meant) => {
  const names = ['shipping-us', 'shipping-eu', 'billing', '订单', 'y'];
  expect(didYouMean(typed, names)).toBe(meant ? ` Did you mean "${meant}"?` : '');
});
