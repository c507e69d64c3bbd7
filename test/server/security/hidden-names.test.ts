import { expect, test } from 'vitest';
import { run } from '../../cli/run.ts';
import { credentialsOf, guardedBroker } from './setup.ts';

async function stageWithHiddenLag() {
  const broker = await guardedBroker({ reader: { topics: { orders: ['read'] } } });
  const { admin, producer } = broker.as('root');
  await admin.createTopic('orders', { queues: 1 });
  await admin.resetGroup({ group: 'payroll', topic: 'orders', to: 'first' });
  await Promise.all(
    Array.from({ length: 150 }, (_, n) => producer.send({ topic: 'orders', key: `${n}`, body: 'x' })),
  );
  return broker;
}

test("a topic's description has a hidden group's lag, and not its name", async () => {
  const { as } = await stageWithHiddenLag();
  expect((await as('root').admin.describeTopic('orders')).load.advice).toContain('"payroll"');
  const description = await as('reader').admin.describeTopic('orders');
  expect(JSON.stringify(description)).not.toContain('payroll');
  expect(description).toMatchObject({
    queues: [{ lag: 150 }],
    load: { advice: expect.stringContaining('A group that this account may not see') },
  });
});

test('the command line does not call hidden groups none', async () => {
  const { address } = await stageWithHiddenLag();
  const { accessKey, secretKey } = credentialsOf('reader');
  const env = { NAMESRV_ADDR: address, ORDERMQ_ACCESS_KEY: accessKey, ORDERMQ_SECRET_KEY: secretKey };
  const [topic, groups] = await Promise.all([
    run(['topic', 'describe', 'orders'], { env }),
    run(['group', 'list'], { env }),
  ]);
  expect(topic.stdout).toMatch(/Groups:? +none that this account may see/);
  expect(groups.stdout).toBe('There are no groups that this account may see.\n');
});
