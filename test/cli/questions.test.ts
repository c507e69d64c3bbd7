import { expect, test } from 'vitest';
import { stockProducer } from '../support/stock-producer.ts';
import { testSetup } from './run.ts';
import { CTRL_C, CTRL_D, startOnTerminal } from './terminal.ts';

const [topic, group] = ['orders', 'billing'];

/** The group has two messages to finish. */
async function setUp() {
  const setup = await testSetup();
  const send = () => setup.producer.send({ topic, key: 'a', body: 'paid' });
  await Promise.all([send(), send()]);
  await setup.admin.resetGroup({ group, topic, to: 'first' });
  const onTerminal = (line) => startOnTerminal(setup.nameServer, ...line.split(' '));
  const groups = async () => (await setup.admin.listGroups()).map(({ name }) => name).sort();
  return { ...setup, send, onTerminal, groups };
}

test('no, an empty answer, Ctrl-C and the end of input change nothing', async () => {
  const { admin, onTerminal } = await setUp();
  const answers = ['no\n', '\n', CTRL_C, CTRL_D];
  for (const { status, screen } of await Promise.all(
    answers.map((keys) => onTerminal('topic delete orders').answer(keys)),
  )) {
    expect(screen).toContain('This deletes the topic "orders" with 2 messages.\nIt is read by "billing".\n');
    expect(screen).toMatch(/\nerror: Not confirmed. Nothing was changed.\n$/);
    expect(status).toBe(1);
  }
  expect(await admin.listTopics()).toMatchObject([{ messages: 2 }]);
});

test('a topic that has got more than the question showed is not deleted, and --yes does not ask', async () => {
  const { admin, onTerminal, send } = await setUp();
  const deletion = onTerminal('topic delete orders');
  await deletion.question();
  await send();
  expect(await deletion.answer('y\n')).toMatchObject({
    status: 1,
    screen: expect.stringContaining('Nothing was deleted'),
  });
  expect(await admin.listTopics()).toMatchObject([{ messages: 3 }]);
  expect(await onTerminal('topic delete orders --yes').ended).toEqual({
    status: 0,
    screen: 'Deleted the topic "orders".\n',
  });
});

test('a reset and the deletion of a group say what is lost, and yes goes ahead', async () => {
  const { onTerminal, subscription, groups } = await setUp();
  const [reset, deletion] = [
    onTerminal('group reset billing --topic orders --to last'),
    onTerminal('group delete billing'),
  ];
  expect(await reset.question()).toContain('and skips 2 that it has not finished');
  expect(await deletion.question()).toContain('its place in "orders", where it has 2 messages to finish');
  expect(await subscription(group)).toMatchObject({ lag: 2 });
  await reset.answer(' Yes\n');
  expect(await subscription(group)).toMatchObject({ lag: 0, skipped: 2 });
  await deletion.answer('y\n');
  expect(await groups()).toEqual([]);
});

test('a command that would create a group asks on a terminal, and says so without one', async () => {
  const { onTerminal, ordermq, groups } = await setUp();
  const news = 'There is no group "biling", so this creates it. Did you mean "billing"?\n';
  const lines = [
    'group reset biling --topic orders --to first',
    'group configure biling --max-attempts 3',
    'consume orders --group biling --count 1',
  ];
  for (const { screen } of await Promise.all(lines.map((line) => onTerminal(line).answer('n\n'))))
    expect(screen).toContain(news);
  expect(await groups()).toEqual([group]);
  expect(await ordermq(...lines[0].split(' '))).toMatchObject({ status: 0, stderr: news });
  expect(await groups()).toEqual(['biling', group]);
});

test('a rollback shows the message that it discards', async () => {
  const { nameServer, admin, onTerminal } = await setUp();
  await stockProducer(nameServer).half('A1');
  const [{ id }] = (await admin.listTransactions({ topic })).transactions;
  const { screen } = await onTerminal(`transaction rollback orders ${id}`).answer('y\n');
  expect(screen).toContain('Its key is "A".\nIts body is "A1".\nRoll it back? [y/N]');
  expect(await admin.listTransactions({ topic })).toMatchObject({ total: 0 });
});
